"""Run a project's checks side by side, each in a worker of its own."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lzreplay._actions.command_lines import suggest
from lzreplay._actions.running import Action, save_reach
from lzreplay._base.notes import Topic, as_topic
from lzreplay._base.revisions import checkout_of
from lzreplay._base.surroundings import remembering_surroundings
from lzreplay._check.check import Check
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._check.session import sharing_sources
from lzreplay._project.changes import note_changes
from lzreplay._project.config import Project, load_project
from lzreplay._project.kinds import CORPUS, REPLAY
from lzreplay._project.pitfalls import TO_SAMPLE
from lzreplay._project.results import ProjectReport, Result, result_of
from lzreplay._project.variables import masked
from lzreplay._workers import Pool, Worker, tell_parent
from lzreplay.errors import ReplayProofError, ReplayUsageError, ReplayWorkerError

# A check spends much of its time waiting for its own workers to start.
_FEWEST_AT_ONCE = 4
_NEW = Topic("new_subject", "Not compared, because the base revision lacks the subject")
_NO_AGAINST = Topic(
    "no_against", "Not compared with a revision, because the config sets no `against` for", weakens_pass=False
)


@dataclass(frozen=True)
class _Job:
    project: Project
    check: Check
    actions: Sequence[str]
    on_terminal: bool


def check_project(
    *names: str,
    project: Project | None = None,
    run: Sequence[str] = (),
    progress: Progress | None = None,
    on_terminal: bool = False,
    **flags: Any,
) -> ProjectReport:
    """Run the named checks, or all. A check that cannot run is reported with the rest.

    `run` picks the actions. `flags` override the config, in each check that has a use for them.
    """
    project = project or load_project()
    if not project.tables:
        raise ReplayUsageError(f"{project.file.name} has no checks. To find some: lzreplay init")
    for name in names:
        project.table(name)
    against = Check().with_keywords(**flags).against
    results: dict[str, list[Result]] = {name: [] for name in names or project.tables}
    jobs, workers = {}, dict[str | None, Worker]()
    for name in results:
        try:
            jobs[name] = _Job(project, *_prepared(project, name, run, flags), on_terminal)
        except ReplayProofError as error:
            results[name].append(Result(name, "check", Report.refusal("check", error)))

    def start(job: _Job) -> Worker:
        return workers.setdefault(job.check.name, Worker(cwd=str(project.root), inherit=False, own_tmp=True))

    with Pool(max(_FEWEST_AT_ONCE, os.cpu_count() or 1), start) as pool:
        endings = pool.attempt(_work, jobs.values())
        for name, job in jobs.items():
            if progress:
                progress.begin(f"checking {name}", 0)
            failure = next(endings)
            results[name] = _gathered(name, job, dict(workers[name].news()), failure)
    for file in {job.check.reach_data for job in jobs.values()}:
        sharing = [one for name in jobs if jobs[name].check.reach_data == file for one in results[name]]
        if file:
            save_reach([report for one in sharing for report in one.reports], project.root / file)
    every = [one for each in results.values() for one in each]
    for name, job in jobs.items():
        is_chosen = run or "run" in project.written(name) or project.kind(name) is not REPLAY
        if not is_chosen and "compare" not in job.actions and checkout_of(project.root):
            for report in (report for one in results[name] for report in one.reports):
                report.note(_NO_AGAINST, [name])
    _drop_needless_notes([report for one in every for report in one.reports])
    note_changes(project, every, against)
    return ProjectReport(every, project.root)


def _drop_needless_notes(reports: Sequence[Report]) -> None:
    """Drop each note of something that one check left out, where another check has done it."""
    for report in reports:
        for topic in map(as_topic, list(report.notes)):
            done = {one for other in reports for one in other.selectors.get(topic.done, ())}
            if (needs := report.selectors.get(topic.needs)) and needs <= done:
                del report.notes[topic]


def to_accept(project: Project, name: str, **flags: Any) -> Check:
    """The named check for `Accept`, with only the baselines that it is held to. Call it in `entered()`."""
    from lzreplay._project.newness import is_new

    if (kind := project.kind(name)) is not REPLAY:
        advice = f" For one fixture: lzreplay corpus accept {name} FIXTURE" if kind is CORPUS else ""
        raise ReplayUsageError(f"{name} is {kind.noun}, and accept is for replays.{advice}")
    check, actions = project.check(name, **flags), project.actions(name, **flags)
    if ("compare" not in actions and not flags.get("against")) or is_new(project, check):
        check = replace(check, against=None)
    return check if "verify" in actions else replace(check, fingerprint=None)


def _prepared(
    project: Project, name: str, run: Sequence[str], flags: Mapping[str, Any]
) -> tuple[Check, list[str]]:
    if (kind := project.kind(name)) is not REPLAY:
        flags = {key: value for key, value in flags.items() if key in kind.options()}
    actions = project.actions(name, **flags, run=list(run) or None)
    return project.check(name, *actions, **flags), actions


def _gathered(
    name: str, job: _Job, told: Mapping[str, Result | None], failure: ReplayProofError | None
) -> list[Result]:
    """What the worker told, and its `failure` for each action that it did not finish."""
    results = {**dict.fromkeys(job.actions), **told}
    if failure:
        for action in [action for action in job.actions if action not in told] or ["check"]:
            report = masked(Report.refusal(action, failure), job.check.templates.values())
            results[action] = Result(name, action, report)
    return list(filter(None, results.values()))


def _work(job: _Job) -> None:
    with job.project.entered(), ExitStack() as stack:
        if "compare" in job.actions:
            from lzreplay._actions.compare import in_this_checkout

            # Before any action has imported the subject.
            stack.enter_context(in_this_checkout())
        # What one action's import changes must not reach the workers of the next.
        stack.enter_context(remembering_surroundings())
        stack.enter_context(sharing_sources())
        for action, result in _results(job):
            # At once, so that a crash in a later action does not lose it.
            tell_parent((action, result))


def _results(job: _Job) -> Iterator[tuple[str, Result | None]]:
    """Each action with its result, or None if it has nothing to do. A later result replaces an earlier."""
    check, done = job.check, dict[str, Result]()
    for action in sorted(job.actions, key=lambda action: action == "prove"):
        result = _result(job, check, action)
        if action == "compare" and result.report.outcome == "error" and not result.report.events:
            from lzreplay._project.newness import is_new

            try:
                if is_new(job.project, check):
                    yield action, None
                    yield from _without_a_revision(job, done)
                    return
            except ReplayProofError as error:
                result.report.errors.append((None, error))
        done[action] = result
        yield action, result
        if result.report.refused and any(
            isinstance(one, ReplayWorkerError) for _, one in result.report.errors
        ):
            # Such as an import that hangs. Each of the other actions would wait for it as long again.
            yield from ((other, replace(result, action=other)) for other in job.actions if other not in done)
            return


def _without_a_revision(job: _Job, done: Mapping[str, Result]) -> Iterator[tuple[str, Result]]:
    """Run the other actions of a check that is new in this branch, or `prove` if it has no others."""
    check = replace(job.check, against=None)
    for action in [action for action in job.actions if action != "compare"] or ["prove"]:
        result = done.get(action) or _result(job, check, action)
        for report in result.reports:
            report.note(_NEW, [check.subject])
            steps = report.next_steps.items()
            report.next_steps = {why: one for why, one in steps if not one.startswith("lzreplay compare ")}
        yield action, result


def _result(job: _Job, check: Check, action: str) -> Result:
    if check.reach_data:
        # Several actions and checks may share the file, so it is written once they are all done.
        check = replace(check, reach=True, reach_data=None)
    result = result_of(*_action(job.project, check, action), on_terminal=job.on_terminal)
    for report in result.reports:
        report.fingerprint = None
    if action == "verify" and isinstance(check.fingerprint, Path) and not check.fingerprint.exists():
        first = {why: one for why, one in result.report.next_steps.items() if why == TO_SAMPLE}
        result.report.next_steps = first | suggest("To record the fingerprint", "record", check)
    return result


def _action(project: Project, check: Check, name: str) -> tuple[Check, Action]:
    """The action of this name, and the check to give it. Each is imported only where it is run."""
    assert check.name
    if (kind := project.kind(check.name)) is CORPUS:
        from lzreplay.oracle.actions import configured_run

        return configured_run(check)
    if kind is not REPLAY:
        from lzreplay.sim.actions import configured_search

        return configured_search(check)
    from lzreplay._actions.compare import Compare
    from lzreplay._actions.prove import Prove
    from lzreplay._actions.verify import Verify

    actions: dict[str, Action] = {"verify": Verify(), "compare": Compare(), "prove": Prove()}
    return check, actions[name]
