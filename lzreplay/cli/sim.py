"""`lzreplay sim`: search seeds, replay a capsule, shrink a capsule."""

import dataclasses
import os
import shlex
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from lzreplay.atomic import atomic_write, refuse_existing, refuse_to_replace_inputs
from lzreplay.cli.options import FILE
from lzreplay.cli.progress import show_progress
from lzreplay.cli.verdict import Verdict, force_option, json_option, timeout_option
from lzreplay.errors import ReplayProofError, ReplayUsageError
from lzreplay.loading import load_object
from lzreplay.report.sim import (
    RetriedCapsule,
    SavedFailure,
    describe_replay,
    describe_retrial,
    describe_search,
    describe_shrink,
)
from lzreplay.sim import (
    ReplayCapsule,
    ReplayIdentity,
    ReplayIdentityMismatch,
    RunReport,
    SearchResult,
    SimCase,
    identity_from_sources,
    load_capsule,
    replay_sim_case,
    save_capsule,
    search_seeds,
    shrink_sim_case,
)
from lzreplay.sim.capsule_files import saved_capsules
from lzreplay.sim.case import as_case, require_watchdog
from lzreplay.sim.identity import IDENTITY_FIELDS
from lzreplay.sim.regressions import deserves_retrial, follow_in_workers
from lzreplay.sim.search import DEFAULT_WATCHDOG_S, FoundFailure
from lzreplay.sim.shrinking import DEFAULT_TIME_LIMIT_S
from lzreplay.sim.tape import U64_LIMIT

_SECONDS = click.FloatRange(0, min_open=True)
_capsule_argument = click.argument("path", metavar="CAPSULE", type=click.Path(path_type=Path))
_allow_changed_option = click.option(
    "--allow-changed",
    type=click.Choice(IDENTITY_FIELDS),
    metavar="FIELD",
    multiple=True,
    help="Go on though this field of the identity differs, such as build. Repeatable.",
)


@dataclasses.dataclass(frozen=True)
class _Scenario:
    reference: str
    case: SimCase
    identity: ReplayIdentity
    identity_options: list[str]

    def command(self, name: str, *arguments: object) -> str:
        return shlex.join(
            ["lzreplay", "sim", name, self.reference, *map(str, arguments), *self.identity_options]
        )


def _scenario_parameters(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("--sut", help="Identify the workload by this, not by SCENARIO.")(command)
    command = click.option("--build", help="Identify the code by this, not by a digest of its files.")(
        command
    )
    return click.argument("reference", metavar="SCENARIO")(command)


def _load_scenario(reference: str, build: str | None, sut: str | None) -> _Scenario:
    case = as_case(load_object(reference))
    options = [f"--{name}={value}" for name, value in (("build", build), ("sut", sut)) if value is not None]
    sut = reference if sut is None else sut
    if build is None:
        build = identity_from_sources(sys.modules[reference.partition(":")[0]], sut=sut).build
    return _Scenario(reference, case, ReplayIdentity(build, sut), options)


@click.group()
def sim() -> None:
    """Search, replay and shrink simulated runs.

    SCENARIO is module:name, and names a function of a World, or a SimCase.
    """


@sim.command()
@_scenario_parameters
@click.option("--seeds", type=click.IntRange(1), metavar="N", help="Run N seeds.  [default: 1000]")
@click.option(
    "--seed", type=click.IntRange(0), metavar="SEED", help="Run only this seed, or start --seeds from it."
)
@click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1),
    metavar="N",
    help="Spread seeds over N processes.  [default: one per core]",
)
@click.option("--fail-fast", is_flag=True, help="Stop at the first failure.")
@click.option("--time-limit", type=_SECONDS, metavar="SECONDS", help="Start no seed after this long.")
@timeout_option(DEFAULT_WATCHDOG_S, "run")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="capsules",
    metavar="DIR",
    show_default=True,
    help="The folder for capsules. Those already there are tried first.",
)
@json_option
def run(
    reference: str,
    build: str | None,
    sut: str | None,
    seeds: int | None,
    seed: int | None,
    jobs: int | None,
    fail_fast: bool,
    time_limit: float | None,
    timeout_s: float,
    output: Path,
) -> Verdict:
    """Try the saved capsules, run many seeds, and save a capsule for each distinct failure."""
    scenario = _load_scenario(reference, build, sut)
    wanted = seeds or (1000 if seed is None else 1)
    if wanted > sys.maxsize or (seed or 0) + wanted > U64_LIMIT:
        raise ReplayUsageError("a seed must be below 2**64, and the number of seeds below 2**63")
    require_watchdog(timeout_s)
    only_one_seed = seed is not None and seeds is None
    retried = (
        [] if only_one_seed else _retry(scenario, saved_capsules(output, scenario.identity.sut), timeout_s)
    )
    still_fails = [each for each in retried if each.retrial.report.failure]
    result = SearchResult()
    if still_fails and fail_fast:
        retried = still_fails[:1]
    else:
        with show_progress() as progress:
            result = search_seeds(
                scenario.case,
                range(seed or 0, (seed or 0) + wanted),
                jobs=jobs or os.cpu_count() or 1,
                watchdog_s=timeout_s,
                fail_fast=fail_fast,
                time_limit_s=time_limit,
                progress=progress,
                raise_errors=False,
            )
    saved = [_save(found, scenario, output, timeout_s) for found in result.failures]
    outcome = "divergent" if saved or still_fails else "error" if result.error else "ok"
    return Verdict(outcome, *describe_search(result, saved, retried, wanted))


def _retry(
    scenario: _Scenario, capsules: Mapping[Path, ReplayCapsule], watchdog_s: float
) -> list[RetriedCapsule]:
    retried = []
    for path, retrial in follow_in_workers(scenario.case, capsules, scenario.identity, watchdog_s).items():
        failure = retrial.report.failure
        if failure and failure.kind == "usage_error":
            raise ReplayUsageError(f"following {path}: {failure}")
        allowances = [f"--allow-changed={name}" for name in retrial.changed]
        retried.append(
            RetriedCapsule(path, retrial, scenario.command("replay", _argument(path), *allowances))
        )
    return retried


def _save(found: FoundFailure, scenario: _Scenario, folder: Path, watchdog_s: float) -> SavedFailure:
    if found.failure.kind == "never_held":
        return SavedFailure(found, None, {})
    try:
        path = save_capsule(found.report, scenario.identity, folder)
    except ReplayProofError as error:
        limit = [] if watchdog_s == DEFAULT_WATCHDOG_S else ["--timeout", f"{watchdog_s:g}"]
        again = scenario.command("run", "--seed", found.report.seed, *limit)
        # The other errors only repeat the failure.
        problem = str(error) if isinstance(error, ReplayUsageError) else None
        return SavedFailure(found, None, {"run again": again}, problem)
    return SavedFailure(
        found, path, {name: scenario.command(name, _argument(path)) for name in ("replay", "shrink")}
    )


@sim.command()
@_scenario_parameters
@_capsule_argument
@_allow_changed_option
@click.option("--trace", is_flag=True, help="List every event, with choices, messages and disk operations.")
@json_option
def replay(
    reference: str,
    build: str | None,
    sut: str | None,
    path: Path,
    allow_changed: tuple[str, ...],
    trace: bool,
) -> Verdict:
    """Run a capsule again, exactly. A failure that is reproduced exits 1.

    After an edit that --allow-changed permits, follow the tape as far as it fits.
    """
    scenario, capsule = _load_scenario(reference, build, sut), load_capsule(path)
    report = _replay(scenario, capsule, allow_changed)
    if deserves_retrial(capsule, scenario.identity, report):
        [retried] = _retry(scenario, {path: capsule}, capsule.report.options.watchdog_s or DEFAULT_WATCHDOG_S)
        outcome = "divergent" if retried.retrial.report.failure else "ok"
        return Verdict(outcome, *describe_retrial(retried, allow_changed, trace, scenario.command("run")))
    return Verdict(
        "divergent" if report.failure else "ok", *describe_replay(report, path, allow_changed, trace)
    )


def _replay(scenario: _Scenario, capsule: ReplayCapsule, allow_changed: tuple[str, ...]) -> RunReport:
    try:
        return replay_sim_case(scenario.case, capsule, scenario.identity, allow_changed=allow_changed)
    except ReplayIdentityMismatch as error:
        options = " ".join(f"--allow-changed {name}" for name in error.fields)
        raise ReplayUsageError(
            f"{error}.\nSearch again with: {scenario.command('run')}\n"
            f"Or, to replay it all the same, add: {options}"
        ) from error


@sim.command()
@_scenario_parameters
@_capsule_argument
@_allow_changed_option
@click.option(
    "--time-limit",
    type=_SECONDS,
    default=DEFAULT_TIME_LIMIT_S,
    show_default=True,
    metavar="SECONDS",
    help="Keep the best found by then.",
)
@timeout_option(DEFAULT_WATCHDOG_S, "run")
@click.option(
    "-o",
    "--output",
    type=FILE,
    help="The file to write.  [default: CAPSULE with .shrunk.json]",
)
@force_option
@json_option
def shrink(
    reference: str,
    build: str | None,
    sut: str | None,
    path: Path,
    allow_changed: tuple[str, ...],
    time_limit: float,
    timeout_s: float,
    output: Path | None,
    force: bool,
) -> Verdict:
    """Reduce a failing capsule to a simpler one that fails the same way."""
    scenario, capsule = _load_scenario(reference, build, sut), load_capsule(path)
    output = output or path.with_suffix(".shrunk.json")
    refuse_to_replace_inputs(output, path)
    if not force:
        refuse_existing(output)
    original = _replay(scenario, capsule, allow_changed)
    if original.failure and original.failure.kind == "replay_diverged":
        return Verdict("divergent", *describe_replay(original, path, allow_changed, whole_trace=False))
    # The replay may have matched under this process's hash seed by luck.
    original = dataclasses.replace(original, hashing=capsule.report.hashing)
    started = time.monotonic()
    shrunk = shrink_sim_case(scenario.case, original, time_limit_s=time_limit, watchdog_s=timeout_s)
    out_of_time = time.monotonic() - started >= time_limit
    with atomic_write(output, overwrite=force) as file:
        file.write(ReplayCapsule.encode(shrunk, scenario.identity))
    command = scenario.command("replay", _argument(output))
    return Verdict("recorded", *describe_shrink(original, shrunk, output, command, out_of_time))


def _argument(path: Path) -> str:
    """A path that cannot be taken for an option."""
    return os.path.join(".", path) if str(path).startswith("-") else str(path)
