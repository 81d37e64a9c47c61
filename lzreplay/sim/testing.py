"""A pytest decorator that tries its saved capsules, searches seeds, and shrinks and saves what it finds."""

import functools
import inspect
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from lzreplay._base.text import count, printable
from lzreplay.errors import ReplayProofError, ReplayUsageError
from lzreplay.sim._recording.errors import IncompleteDecisionTape, UnreproducibleRun
from lzreplay.sim._recording.faults import Faults
from lzreplay.sim._runs.capsule import ReplayCapsule, load_capsule, save_capsule, saved_capsules
from lzreplay.sim._runs.case import DEFAULT_WATCHDOG_S, Checks, SimCase, Stage, as_case
from lzreplay.sim._runs.identity import ReplayIdentity, identity_from_sources
from lzreplay.sim._runs.outcome import RunReport
from lzreplay.sim._runs.replaying import replay_sim_case
from lzreplay.sim._searching.retrials import Retrial, deserves_retrial, follow_capsule, follow_in_workers
from lzreplay.sim._searching.search import SearchResult, search_seeds
from lzreplay.sim._searching.shrinking import shrink_sim_case
from lzreplay.sim.wording import describe_excused, describe_size, describe_variety, last_events

CAPSULE_VARIABLE = "LZREPLAY_CAPSULE"
ALLOW_CHANGED_VARIABLE = "LZREPLAY_ALLOW_CHANGED"
_SHRINK_TIME_S = 20
# The pytest plugin prints the properties of this name in its summary.
_NOTE = "lzreplay_sim_note"


def sim_test(
    test: Stage | None = None,
    /,
    *,
    seeds: int | Sequence[int] = 100,
    init: Stage | None = None,
    checks: Checks | None = None,
    invariants: Checks | None = None,
    faults: Faults | None = None,
    max_steps: int | None = None,
    jobs: int = 0,
    watchdog_s: float = DEFAULT_WATCHDOG_S,
    capsules: Path | str = "capsules",
) -> Callable[..., Any]:
    """Make a scenario a test. It takes `world` first, then the state if there is an `init`, then fixtures.

    `capsules` is a folder, relative to pytest's root. Workers (`jobs`) are not the default, since they
    would run without the test's patches.
    """

    def decorate(test: Stage) -> Callable[..., None]:
        parameters = list(inspect.signature(test).parameters.values())
        receivers = int(bool(parameters) and parameters[0].name == "self")
        fixtures = parameters[receivers + (1 if init is None else 2) :]
        wants_request = any(parameter.name == "request" for parameter in fixtures)

        @functools.wraps(test)
        def run_test(*receiver: object, **values: Any) -> None:
            __tracebackhide__ = True
            request = values["request"] if wants_request else values.pop("request")
            scenario = functools.partial(test, *receiver, **values)
            case = as_case(
                scenario, init=init, checks=checks, invariants=invariants, faults=faults, max_steps=max_steps
            )
            helpers = [init, *case.named_checks.values(), *case.named_invariants.values()]
            sources = [test, *filter(inspect.isfunction, helpers)]
            identity = identity_from_sources(*sources, sut=request.node.nodeid)
            if path := os.environ.get(CAPSULE_VARIABLE):
                _replay(case, identity, request, request.config.invocation_params.dir / path, watchdog_s)
                return
            saved = saved_capsules(request.config.rootpath / capsules, identity.sut)
            _judge_retrials(_retry(case, saved, identity, watchdog_s, in_workers=jobs > 0), request)
            result = search_seeds(
                case, _scaled(seeds, request), jobs=jobs, watchdog_s=watchdog_s, raise_errors=False
            )
            _honour_skip(result)
            _judge(result, case, identity, request, capsules, watchdog_s if jobs else None)

        names = {parameter.name: parameter for parameter in fixtures}
        names.setdefault("request", inspect.Parameter("request", inspect.Parameter.KEYWORD_ONLY))
        keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in names.values()]
        vars(run_test)["__signature__"] = inspect.Signature([*parameters[:receivers], *keywords])
        return run_test

    return decorate if test is None else decorate(test)


def _scaled(seeds: int | Sequence[int], request: Any) -> int | Sequence[int]:
    """Seeds that a test lists are there for a reason, so they stay."""
    wanted: int | None = request.config.getoption("lzreplay_seeds", None)
    if wanted is None:
        return seeds
    return wanted if isinstance(seeds, int) else list(dict.fromkeys([*seeds, *range(wanted)]))


def _retry(
    case: SimCase,
    capsules: Mapping[Path, ReplayCapsule],
    identity: ReplayIdentity,
    watchdog_s: float,
    *,
    in_workers: bool,
) -> dict[Path, Retrial]:
    if in_workers:
        return follow_in_workers(case, capsules, identity, watchdog_s)
    return {
        path: follow_capsule(case, each, identity, watchdog_s=watchdog_s) for path, each in capsules.items()
    }


def _judge_retrials(retrials: Mapping[Path, Retrial], request: Any) -> None:
    lines = []
    for path, retrial in retrials.items():
        failure, headline = retrial.report.failure, printable(f"{path}: {retrial}")
        if failure is None:
            request.node.user_properties.append((_NOTE, headline))
        # The search decides whether the test is skipped.
        elif failure.error_type != "Skipped" or retrial.verdict == "still_there":
            lines += [headline, *_describe(retrial.report), ""]
    if lines:
        _fail(lines)


def _replay(case: SimCase, identity: ReplayIdentity, request: Any, path: Path, watchdog_s: float) -> None:
    import pytest

    capsule = load_capsule(path)
    allowed = os.environ.get(ALLOW_CHANGED_VARIABLE, "").replace(",", " ").split()
    try:
        report = replay_sim_case(case, capsule, identity, allow_changed=allowed, watchdog_s=watchdog_s)
    except ReplayProofError as error:
        pytest.fail(
            f"{error}. Name fields in {ALLOW_CHANGED_VARIABLE} to replay it all the same.", pytrace=False
        )
    if deserves_retrial(capsule, identity, report):
        _judge_retrials({path: follow_capsule(case, capsule, identity, watchdog_s=watchdog_s)}, request)
    elif report.failure:
        _fail([f"replaying {path}:", *_describe(report)])


def _judge(
    result: SearchResult,
    case: SimCase,
    identity: ReplayIdentity,
    request: Any,
    capsules: Path | str,
    watchdog_s: float | None,
) -> None:
    lines: list[str] = []
    for found in result.failures:
        report, steps = found.report, []
        if found.failure.kind == "never_held":
            lines += [str(found.failure), ""]
            continue
        try:
            time_limit_s = _SHRINK_TIME_S / len(result.failures)
            report = shrink_sim_case(case, report, time_limit_s=time_limit_s, watchdog_s=watchdog_s)
            path = save_capsule(report, identity, request.config.rootpath / capsules)
            test_id = request.config.cwd_relative_nodeid(request.node.nodeid)
            steps = [f"replay: {CAPSULE_VARIABLE}={shlex.quote(str(path))} {shlex.join(['pytest', test_id])}"]
        except (UnreproducibleRun, IncompleteDecisionTape):
            steps = [f"no capsule can hold this run. To see it again, use seeds=[{report.seed}]."]
        except ReplayUsageError as error:
            steps = [f"no capsule: {error}"]
        share = f"{len(found.seeds):,} of {count(result.seeds_run, 'seed')}"
        lines += [f"{share} failed, first seed {report.seed}:", *_describe(report), *steps, ""]
    if result.error:
        lines.append(f"error: {result.error}")
    variety = f"{count(result.seeds_run, 'seed')} ran. {describe_variety(result)}"
    if lines:
        _fail([*lines, variety])
    print(variety)
    if result.excused:
        request.node.user_properties.append(
            (_NOTE, printable(f"{request.node.nodeid}: {describe_excused(result.excused)}"))
        )
    if result.schedules == 1 < result.seeds_run:
        request.node.user_properties.append(
            (_NOTE, printable(f"{request.node.nodeid}: every seed ran a single schedule"))
        )


def _describe(report: RunReport) -> list[str]:
    assert report.failure
    lines = [str(report.failure), f"after {describe_size(report)}", *last_events(report)]
    return [*lines, report.failure.traceback.rstrip()] if report.failure.traceback else lines


def _honour_skip(result: SearchResult) -> None:
    """`pytest.skip` in every seed is a skip. In only some, it must not hide what the others found."""
    import pytest

    for found in result.failures:
        if found.failure.error_type == "Skipped" and len(found.seeds) == result.seeds_run:
            pytest.skip(found.failure.message.partition(": ")[2])


def _fail(lines: list[str]) -> NoReturn:
    import pytest

    pytest.fail("\n".join(lines).rstrip(), pytrace=False)
