"""Decide what fails a check, and what is only listed, once a run has been replayed.

What would get an open run stuck always fails. Any other difference from the history fails only where
the history is the baseline: under `prove`, and with a version 1 fingerprint. Elsewhere the commands
are cells, which are compared with the fingerprint or the revision.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from temporalio.common import HeaderCodecBehavior
from temporalio.workflow import NondeterminismError

from lzreplay import ReplayDivergence, ReplayProofError, ReplaySourceError, ReplaySubjectError
from lzreplay.adapter import Run
from lzreplay_adapters.temporal.commands import Command
from lzreplay_adapters.temporal.engine import Engine, causes, core_sentence, describe_chain, location_of
from lzreplay_adapters.temporal.findings import Decode, HistoryCheck
from lzreplay_adapters.temporal.history import History
from lzreplay_adapters.temporal.payloads import Decoder, has_codec, unreadable_encoding, without_data
from lzreplay_adapters.temporal.stuck import stuck_finding
from lzreplay_adapters.temporal.tap import TASK_EVENT, RunTap


def judge(run: Run, tap: RunTap, engine: Engine, failure: Exception | None) -> None:
    """`failure` is what the stock Replayer said."""
    check, history = tap.check, tap.check.history
    check.matching.advance(None)
    fatal = None
    if tap.logged.failure or tap.failed:
        fatal = _raised(tap, tap.logged.failure or failure or RuntimeError("the workflow task failed"))
    elif isinstance(failure, NondeterminismError) or (failure and check.matching.first_mismatch()[1]):
        # The core gives some mismatches as an error of its own.
        fatal = stuck_finding(check, str(failure), tap.task)
    elif failure:
        # What follows a quote or a bracket is a dump of the history's data.
        sentence = re.split(r"""["'{(\[]""", core_sentence(str(failure)))[0].strip()
        raise ReplaySourceError(f"the Replayer cannot use this history: {sentence}")
    differences = list(_differences(check, _decoder(engine, history), fatal))
    signals = [finding for finding, _ in check.of_signals(tap.task)]
    _check_decoding(engine, history, [*differences, *signals, *filter(None, [fatal])])

    for finding in differences:
        tap.facts.differences.setdefault((finding.label, finding.seq), finding)
    history_is_baseline = run.wants("source_as_baseline") or run.version == 1
    for finding in {one.label: one for one in reversed(differences)}.values():
        if history_is_baseline:
            run.diverge(_with_advice(finding))
        else:
            _list(run, "differs_from_the_history", finding)
    for finding in signals:
        # Version 1 did not record whether a signal was handled, and no history says so.
        if run.wants("source_as_baseline") and not fatal:
            run.diverge(_with_advice(finding))
        else:
            _list(run, "signals_not_handled", finding)
    run.findings.sort(key=lambda finding: finding.seq)
    if fatal:
        run.diverge(fatal, fatal=True)


def report_raised(run: Run, tap: RunTap, error: BaseException) -> None:
    run.diverge(_raised(tap, error), fatal=True)


def _differences(
    check: HistoryCheck, decode: Decode, fatal: ReplayDivergence | None
) -> Iterator[ReplayDivergence]:
    """After a `fatal` finding, ids shift and pairs mean nothing, so only what came before is compared."""
    yield from map(check.of_rejection, check.seen.rejections)
    for recorded, issued in sorted(check.matching.pairs, key=lambda pair: pair[0].event_id):
        if fatal and recorded.event_id >= fatal.seq:
            break
        if finding := check.of_pair(recorded, issued):
            yield finding
        yield from check.of_fields(recorded, issued, decode)
    if not fatal:
        yield from map(check.of_missing, check.matching.missing())
        yield from map(check.of_unexpected, check.matching.unexpected())


def _list(run: Run, topic: str, finding: ReplayDivergence) -> None:
    label = finding.label or ""
    if run.ignores(label):
        run.note("ignored", [label])
    else:
        run.note(topic, [f"{label} in {run.facts.type}"])


def _with_advice(finding: ReplayDivergence) -> ReplayDivergence:
    advice = "the Replayer allows this. If it is meant, it passes once the check's baseline has it too"
    if (finding.label or "").endswith(".headers"):
        advice = "give the worker's --interceptor, if it has one"
    return replace(finding, detail="; ".join(filter(None, [finding.detail, advice])))


def _decoder(engine: Engine, history: History) -> Decode:
    config = engine.config
    decoder = Decoder(config["data_converter"], history, config["namespace"])
    never_encoded = {"search_attributes"}
    if config["header_codec_behavior"] == HeaderCodecBehavior.NO_CODEC:
        never_encoded.add("headers")

    def decode(command: Command, name: str, value: Any) -> Any:
        if not decoder.needed or never_encoded & {name, command.kind}:
            return value
        # The SDK encodes a summary as the workflow's own, whatever command it describes.
        return engine.call(decoder.decoded(value, None if name in ("summary", "details") else command))

    return decode


def _check_decoding(engine: Engine, history: History, findings: list[ReplayDivergence]) -> None:
    """Without the right codec everything differs, and none of that is the code's fault."""
    converter = engine.config["data_converter"]
    if has_codec(converter):
        # With a codec, the stored encodings say nothing of what the converter gets.
        findings = [one for one in findings if "Unknown payload encoding" in (one.actual or "")]
    if findings and (encoding := unreadable_encoding(history, converter)):
        raise ReplaySubjectError(
            f"its payloads are encoded as {encoding}. Give the worker's --codec or --data-converter."
        )


def _raised(tap: RunTap, error: BaseException) -> ReplayDivergence:
    if isinstance(error, ReplayProofError):
        raise error
    if type(error).__name__ == "ExternalStorageError":
        why = without_data(causes(error)[-1])
        raise ReplaySubjectError(f"a payload cannot be retrieved. Check --data-converter: {why}")
    return ReplayDivergence(
        seq=tap.task,
        event=TASK_EVENT,
        kind="raised",
        actual=describe_chain(error),
        location=location_of(error),
    )
