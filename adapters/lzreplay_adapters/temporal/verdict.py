"""Decide what fails a check, and what is only listed, once a run has been replayed.

What would get an open run stuck always fails. Any other difference from the history fails only where
the history is the baseline: under `prove`, and with a version 1 fingerprint. Elsewhere the commands
are cells, which are compared with the fingerprint or the revision.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from temporalio.workflow import NondeterminismError

from lzreplay import ReplayDivergence, ReplayProofError, ReplaySourceError, ReplaySubjectError
from lzreplay.adapter import NotDefined, Run, Shown
from lzreplay_adapters.temporal.commands import Command
from lzreplay_adapters.temporal.findings import (
    NOTHING,
    UNKNOWN_WORKFLOW_ID,
    HistoryCheck,
    name_of_update,
    plain,
    shown,
)
from lzreplay_adapters.temporal.history import History
from lzreplay_adapters.temporal.internals import (
    NO_SUCH_ENCODING,
    PATCH_MARKER,
    STORAGE_ERROR,
    core_sentence,
    event_named_in,
    names_patch,
)
from lzreplay_adapters.temporal.log import log_event
from lzreplay_adapters.temporal.matching import Matching
from lzreplay_adapters.temporal.payloads import (
    HistoryDecoder,
    causes,
    describe_chain,
    has_codec,
    location_of,
    unreadable_encoding,
    without_data,
)
from lzreplay_adapters.temporal.replayer import ThreadedReplayer
from lzreplay_adapters.temporal.tap import TASK_EVENT, RunTap

_ALLOWED = "the Replayer allows this"
_IF_MEANT = _ALLOWED + ". If it is meant, record the fingerprint again"
_STUCK = "Temporal's Replayer fails here, so open runs would get stuck. "
_ADVICE = _STUCK + "Undo the change, or put it behind workflow.patched()"
_UPDATE_ADVICE = _STUCK + "Keep a handler of that name, which takes the recorded arguments"


class _NoCodec(ReplaySubjectError, NotDefined):
    """On the revision's side, the history was made with a codec that the change brings."""


def judge(run: Run, tap: RunTap, replayer: ThreadedReplayer, failure: Exception | None) -> bool:
    """Say whether the replay reached its end. `failure` is what the stock Replayer said."""
    check, history = tap.check, tap.check.history
    check.matching.advance(None)
    fatal = None
    if tap.logged.failure or tap.failed:
        fatal = _raised(tap, tap.logged.failure or failure or RuntimeError("the workflow task failed"))
    elif isinstance(failure, NondeterminismError) or (failure and check.matching.first_mismatch()[1]):
        # The core gives some mismatches as an error of its own.
        fatal = _stuck_finding(check, str(failure), tap.task)
    elif failure:
        # What follows a quote or a bracket is a dump of the history's data.
        sentence = re.split(r"""["'{(\[]""", core_sentence(str(failure)))[0].strip()
        raise ReplaySourceError(f"the Replayer cannot use this history: {sentence}")
    differences = list(_differences(check, HistoryDecoder(replayer.config, history, replayer.call), fatal))
    signals = [finding for finding, _ in check.of_signals(tap.task)]
    _check_decoding(replayer, history, [*differences, *signals, *filter(None, [fatal])])

    for finding in differences:
        tap.facts.differences.setdefault((finding.label, finding.seq), finding)
    tap.facts.unlike_the_source = [one for one in differences if not run.ignores(one.label or "")]
    tap.facts.lacks = {one.label or "" for one in signals} | _lacking_at(fatal, check)
    is_baseline = run.wants("source_as_baseline")
    for finding in {one.label: one for one in reversed(differences)}.values():
        _report(run, finding, "differs_from_the_history", fails=is_baseline or run.version == 1)
    # Version 1 did not record whether a signal was handled, and no history says so.
    for finding in signals:
        _report(run, finding, "signals_not_handled", fails=is_baseline and not fatal)
    if fatal:
        run.diverge(fatal, fatal=True)
    return not fatal


def _lacking_at(fatal: ReplayDivergence | None, check: HistoryCheck) -> set[str]:
    """The patch or the update that the replay got stuck at, since the code does not have it."""
    if not fatal or not fatal.blocking:
        return set()
    is_patch = _patch_id(check.history.events[fatal.seq - 1], check) is not None
    return {f"event {fatal.seq}"} if is_patch or fatal.detail == _UPDATE_ADVICE else set()


def _differences(
    check: HistoryCheck, decoder: HistoryDecoder, fatal: ReplayDivergence | None
) -> Iterator[ReplayDivergence]:
    """After a `fatal` finding, ids shift and pairs mean nothing, so only what came before is compared."""
    yield from map(check.of_rejection, check.seen.rejections)
    for recorded, issued in sorted(check.matching.pairs, key=lambda pair: pair[0].event_id):
        if fatal and recorded.event_id >= fatal.seq:
            break
        if finding := check.of_pair(recorded, issued):
            yield finding
        yield from check.of_fields(recorded, issued, decoder)
    if not fatal:
        yield from map(check.of_missing, check.matching.missing())
        yield from map(check.of_unexpected, check.matching.unexpected())


def _report(run: Run, finding: ReplayDivergence, topic: str, *, fails: bool) -> None:
    # A proof gives its own advice, once it knows whether the cause is a hidden input.
    label, advice = finding.label or "", _ALLOWED if run.wants("source_as_baseline") else _IF_MEANT
    if label.endswith(".headers"):
        advice = "give the worker's --interceptor, if it has one"
    if fails or run.ignores(label):
        run.diverge(replace(finding, detail="; ".join(filter(None, [finding.detail, advice]))))
    else:
        run.note(topic, [f"{label} in {run.facts.type}"])


def _check_decoding(replayer: ThreadedReplayer, history: History, findings: list[ReplayDivergence]) -> None:
    """Without the right codec everything differs, and none of that is the code's fault."""
    if findings:
        list(map(log_event, history.events))  # It refuses a history whose payloads were exported empty.
    converter = replayer.config["data_converter"]
    if has_codec(converter):
        # With a codec, the stored encodings say nothing of what the converter gets.
        findings = [one for one in findings if NO_SUCH_ENCODING in (one.actual or "")]
    if findings and (encoding := unreadable_encoding(history, converter)):
        raise _NoCodec(
            f"its payloads are encoded as {encoding}. Give the worker's --codec or --data-converter."
        )


def _raised(tap: RunTap, error: BaseException) -> ReplayDivergence:
    if isinstance(error, ReplayProofError):
        raise error
    if type(error).__name__ == STORAGE_ERROR:
        why = without_data(causes(error)[-1])
        raise ReplaySubjectError(f"a payload cannot be retrieved. Check --data-converter: {why}")
    return ReplayDivergence(
        seq=tap.task,
        event=TASK_EVENT,
        kind="raised",
        actual=describe_chain(error),
        location=location_of(error),
    )


def _stuck_finding(check: HistoryCheck, message: str, task: int) -> ReplayDivergence:
    """`message` is the Replayer's, and `task` the one that the replay had reached."""
    if UNKNOWN_WORKFLOW_ID in message:
        raise ReplaySubjectError(
            'the workflow uses its own id, which this old history lacks. Add "workflowId" to event 1.'
        )
    matching, message = check.matching, core_sentence(message)
    recorded, given = matching.first_mismatch()
    event_id = _event_at_fault(message, check)
    if refused := _refused_update(check, event_id):
        return refused
    for pair in matching.pairs:
        is_first = not recorded or pair[0].task <= recorded.task
        if pair[0].kind == "local_activity" and pair[0].name != pair[1].name and is_first:
            # Reading the two sides in order leaves out local activities.
            recorded, given = pair
            break
    if recorded and recorded.task <= task and event_id in (None, recorded.event_id):
        event_id = recorded.event_id
        given = given or _given_in_place_of(event_id, matching)
        expected, actual = _told_apart(recorded, given)
    else:
        # A local activity is recorded when it ends, so the two sides in order do not show one that is gone.
        gone = (one.event_id for one in matching.missing() if one.kind == "local_activity")
        event_id = event_id or next(gone, None)
        given = _given_in_place_of(event_id, matching) if event_id else given
        expected = _described(event_id, check) if event_id else NOTHING
        actual = shown(given) if given else NOTHING
    if actual == expected:
        actual = Shown(f"something else ({message})", "something else")
    line = (given and given.origin.line) or check.seen.waiting_at
    return check.finding(
        event_id or task, "workflow.commands", expected, actual, line, detail=_ADVICE, blocking=True
    )


def _refused_update(check: HistoryCheck, event_id: int | None) -> ReplayDivergence | None:
    """The finding for an accepted update that the replay answers without running a handler."""
    for given in check.matching.issued:
        accepted = check.updates.get(given.key) if given.kind == "update" else None
        if accepted and given.key not in check.seen.handled_updates and event_id in (None, accepted.event_id):
            name = name_of_update(accepted)
            return check.finding(
                accepted.event_id,
                "workflow.commands",
                plain(f"update {name} is accepted"),
                plain(f"update {name} reaches no handler"),
                check.seen.line_of_handler("updates", name),
                detail=_UPDATE_ADVICE,
                blocking=True,
            )
    return None


def _event_at_fault(message: str, check: HistoryCheck) -> int | None:
    if 0 < (named := event_named_in(message)) <= len(check.history.events):
        return named
    patched = (event for event in check.history.events if names_patch(message, _patch_id(event, check)))
    return next((event.event_id for event in patched), None)


def _patch_id(event: Any, check: HistoryCheck) -> object:
    marker, (name, key) = event.marker_recorded_event_attributes, PATCH_MARKER
    if marker.marker_name != name or key not in marker.details:
        return None
    patch = check.seen.values.read(marker.details[key])[0]
    return patch.get("id") if isinstance(patch, dict) else None


def _described(event_id: int, check: HistoryCheck) -> Shown:
    event, name = check.history.events[event_id - 1], check.history.names[event_id - 1]
    recorded = next((one for one in check.matching.recorded if one.event_id == event_id), None)
    if recorded and recorded.kind == "update":
        return plain(f"{check.label(recorded).replace('.', ' ', 1)} ends")
    if recorded:
        return shown(recorded)
    if name == "WorkflowExecutionUpdateAccepted":
        return plain(f"update {name_of_update(event)} is accepted")
    patch_id = _patch_id(event, check)
    return plain(name) if patch_id is None else Shown(f"patch {patch_id}", "patch")


def _given_in_place_of(event_id: int, matching: Matching) -> Command | None:
    """The first command of the replay that no earlier event accounts for."""
    earlier = {id(issued) for recorded, issued in matching.pairs if recorded.event_id < event_id}
    left = (one for one in matching.issued if id(one) not in earlier)
    return next((one for one in left if not (one.optional or one.cancels)), None)


def _told_apart(recorded: Command, given: Command | None) -> tuple[Shown, Shown]:
    if given is None or str(recorded) != str(given):
        return shown(recorded), shown(given) if given else NOTHING
    expected, actual = (
        shown(one, f" with id {one.key or one.fields.get('workflow_id')}") for one in (recorded, given)
    )
    return expected, actual
