"""What `run` can do with a check whose subject is a scenario: a function of a `World`, or a `SimCase`."""

import os
import shlex
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from lzreplay._base.atomic import atomic_write, refuse_existing, refuse_to_replace_inputs
from lzreplay._base.loading import importing_user_code
from lzreplay._check.check import Check
from lzreplay._check.code import code_of
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._workers import in_workers_too
from lzreplay.errors import ReplayProofError, ReplayUsageError
from lzreplay.sim._recording.errors import ReplayIdentityMismatch
from lzreplay.sim._recording.tape import U64_LIMIT
from lzreplay.sim._runs.capsule import ReplayCapsule, load_capsule, save_capsule, saved_capsules
from lzreplay.sim._runs.case import DEFAULT_WATCHDOG_S, as_case, require_watchdog
from lzreplay.sim._runs.identity import ReplayIdentity, identity_from_sources
from lzreplay.sim._runs.outcome import RunReport
from lzreplay.sim._runs.replaying import replay_sim_case
from lzreplay.sim._searching.retrials import deserves_retrial, follow_in_workers
from lzreplay.sim._searching.search import FoundFailure, SearchResult, search_seeds
from lzreplay.sim._searching.shrinking import DEFAULT_TIME_LIMIT_S, shrink_sim_case
from lzreplay.sim.reports import (
    RetriedCapsule,
    SavedFailure,
    replay_report,
    retrial_report,
    search_report,
    shrink_report,
)


def scenario_check(scenario: Any) -> Check:
    """A check with the simulator's defaults: a minute for each run, and a worker for each core."""
    return Check(scenario, timeout_s=DEFAULT_WATCHDOG_S, jobs=os.cpu_count() or 1)


def configured_search(given: Check) -> tuple[Check, "SearchSeeds"]:
    """The check and the search that `given.options` describe, with the keys of `sim run` and the config."""
    options, defaults = dict(given.options), scenario_check(given.subject)
    timeout_s, jobs = options.pop("timeout", defaults.timeout_s), options.pop("jobs", defaults.jobs)
    fields = {"output": "capsules", "time_limit": "time_limit_s"}
    search = SearchSeeds(**{fields.get(key, key): value for key, value in options.items()})
    return replace(given, timeout_s=timeout_s, jobs=jobs, options={}), search


@dataclass(frozen=True, kw_only=True)
class _ScenarioAction:
    """`build` and `sut` stand in for a digest of the scenario's files, and for its name."""

    build: str | None = None
    sut: str | None = None

    def perform(self, check: Check, progress: Progress | None) -> Report:
        require_watchdog(check.timeout_s)
        named = check.subject if isinstance(check.subject, str) else None
        # A worker starts sooner if it need not import the engine to call a setup.
        loading = (
            partial(code_of, Check(named, setup=check.setup))
            if check.setup
            else partial(importing_user_code, named)
        )
        with code_of(check) as subject, in_workers_too(loading):
            report = self._perform(_Scenario(check, subject, self.build, self.sut), progress)
        if check.redact:
            # A scenario's messages quote its values.
            unquoted: dict[str, Any] = {"message": None, "detail": None}
            report.findings = [replace(finding, **unquoted) for finding in report.findings]
        return report

    def _perform(self, scenario: "_Scenario", progress: Progress | None) -> Report:
        raise NotImplementedError


@dataclass(frozen=True)
class SearchSeeds(_ScenarioAction):
    """Try the saved capsules, run many seeds, and save a capsule for each distinct failure.

    It runs `seeds` seeds (1,000), starting from `seed` (0). Given only `seed`, it runs just that one.
    """

    name: ClassVar[str] = "sim"
    seeds: int | None = None
    seed: int | None = None
    capsules: Path | str = "capsules"
    fail_fast: bool = False
    time_limit_s: float | None = None

    def _perform(self, scenario: "_Scenario", progress: Progress | None) -> Report:
        only_one_seed = self.seed is not None and self.seeds is None
        first, wanted = self.seed or 0, 1 if only_one_seed else 1000 if self.seeds is None else self.seeds
        if wanted > sys.maxsize or first + wanted > U64_LIMIT:
            raise ReplayUsageError("a seed must be below 2**64, and the number of seeds below 2**63")
        check, folder = scenario.check, Path(self.capsules)
        earlier = {} if only_one_seed else saved_capsules(folder, scenario.identity.sut)
        retried, result = scenario.retry(earlier, check.timeout_s), SearchResult()
        if self.fail_fast and (still_fails := [each for each in retried if each.retrial.report.failure]):
            retried = still_fails[:1]
        else:
            result = search_seeds(
                scenario.case,
                range(first, first + wanted),
                jobs=check.jobs,
                watchdog_s=check.timeout_s,
                fail_fast=self.fail_fast,
                time_limit_s=self.time_limit_s,
                progress=progress,
                raise_errors=False,
            )
        saved = [scenario.save(found, folder) for found in result.failures]
        return search_report(result, saved, retried, wanted)


@dataclass(frozen=True)
class ReplaySimulation(_ScenarioAction):
    """Run a capsule again, exactly. After an edit that `allow_changed` permits, follow its tape."""

    name: ClassVar[str] = "sim replay"
    capsule: Path
    allow_changed: Sequence[str] = ()
    trace: bool = False

    def _perform(self, scenario: "_Scenario", progress: Progress | None) -> Report:
        capsule = load_capsule(self.capsule)
        run = scenario.replay(capsule, self.allow_changed)
        if not deserves_retrial(capsule, scenario.identity, run):
            return replay_report(run, self.capsule, self.allow_changed, self.trace)
        limit_s = capsule.report.options.watchdog_s or scenario.check.timeout_s
        [retried] = scenario.retry({self.capsule: capsule}, limit_s)
        return retrial_report(retried, self.allow_changed, self.trace, scenario.command("run"))


@dataclass(frozen=True)
class ShrinkSimulation(_ScenarioAction):
    """Reduce a failing capsule to a simpler one that fails the same way."""

    name: ClassVar[str] = "sim shrink"
    capsule: Path
    output: Path | None = None
    overwrite: bool = False
    allow_changed: Sequence[str] = ()
    time_limit_s: float = DEFAULT_TIME_LIMIT_S

    def _perform(self, scenario: "_Scenario", progress: Progress | None) -> Report:
        capsule, output = load_capsule(self.capsule), self.output or self.capsule.with_suffix(".shrunk.json")
        refuse_to_replace_inputs(output, self.capsule)
        if not self.overwrite:
            refuse_existing(output)
        original = scenario.replay(capsule, self.allow_changed)
        if original.failure and original.failure.kind in ("replay_diverged", "timeout"):
            return replay_report(original, self.capsule, self.allow_changed, whole_trace=False)
        # The replay may have matched under this process's hash seed by luck.
        original, started = replace(original, hashing=capsule.report.hashing), time.monotonic()
        shrunk = shrink_sim_case(
            scenario.case, original, time_limit_s=self.time_limit_s, watchdog_s=scenario.check.timeout_s
        )
        out_of_time = time.monotonic() - started >= self.time_limit_s
        with atomic_write(output, overwrite=self.overwrite) as file:
            file.write(ReplayCapsule.encode(shrunk, scenario.identity))
        return shrink_report(original, shrunk, output, scenario.command("replay", output), out_of_time)


class _Scenario:
    def __init__(self, check: Check, subject: Any, build: str | None, sut: str | None) -> None:
        self.check, self.case = check, as_case(subject)
        self._reference = check.subject
        if not isinstance(check.subject, str):
            function = self.case.scenario
            self._reference = f"{function.__module__}:{getattr(function, '__qualname__', 'scenario')}"
        given = {"build": build, "sut": sut, "setup": check.setup}
        self._options = [f"--{name}={value}" for name, value in given.items() if isinstance(value, str)]
        sut = self._reference if sut is None else sut
        if build is None:
            build = identity_from_sources(sys.modules[self._reference.partition(":")[0]], sut=sut).build
        self.identity = ReplayIdentity(build, sut)

    def command(self, name: str, *arguments: object) -> str:
        # A path must not be taken for an option.
        words = [f"./{one}" if isinstance(one, Path) and str(one)[0] == "-" else one for one in arguments]
        return shlex.join(
            ["lzreplay", "sim", name, self.check.name or self._reference, *map(str, words), *self._options]
        )

    def retry(self, capsules: Mapping[Path, ReplayCapsule], limit_s: float) -> list[RetriedCapsule]:
        retried = []
        for path, retrial in follow_in_workers(self.case, capsules, self.identity, limit_s).items():
            failure = retrial.report.failure
            if failure and failure.kind == "usage_error":
                raise ReplayUsageError(f"following {path}: {failure}")
            allowances = [f"--allow-changed={name}" for name in retrial.changed]
            retried.append(RetriedCapsule(path, retrial, self.command("replay", path, *allowances)))
        return retried

    def save(self, found: FoundFailure, folder: Path) -> SavedFailure:
        if found.failure.kind == "never_held":
            return SavedFailure(found, None, {})
        try:
            path = save_capsule(found.report, self.identity, folder)
        except ReplayProofError as error:
            limit_s = self.check.timeout_s
            limit = [] if limit_s == DEFAULT_WATCHDOG_S else ["--timeout", f"{limit_s:g}"]
            again = self.command("run", "--seed", found.report.seed, *limit)
            # The other errors only repeat the failure.
            problem = str(error) if isinstance(error, ReplayUsageError) else None
            return SavedFailure(found, None, {"run again": again}, problem)
        return SavedFailure(found, path, {name: self.command(name, path) for name in ("replay", "shrink")})

    def replay(self, capsule: ReplayCapsule, allow_changed: Sequence[str]) -> RunReport:
        try:
            return replay_sim_case(
                self.case,
                capsule,
                self.identity,
                allow_changed=allow_changed,
                watchdog_s=self.check.timeout_s,
            )
        except ReplayIdentityMismatch as error:
            options = " ".join(f"--allow-changed {name}" for name in error.fields)
            raise ReplayUsageError(
                f"{error}.\nSearch again with: {self.command('run')}\n"
                f"Or, to replay it all the same, add: {options}"
            ) from error
