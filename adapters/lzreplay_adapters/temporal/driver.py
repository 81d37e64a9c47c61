"""Replay each run through the user's workflows, and judge what came of it."""

import inspect
from collections.abc import Iterator
from typing import Any

from temporalio.client import WorkflowHistory
from temporalio.common import HeaderCodecBehavior
from temporalio.workflow import NondeterminismError

from lzreplay.errors import (
    ReplayProofError,
    ReplaySourceError,
    ReplaySubjectError,
    ReplayUsageError,
    ReplayWorkerError,
)
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.replay.adapter import Request
from lzreplay.replay.run import Run
from lzreplay_adapters.temporal.adapter import definition
from lzreplay_adapters.temporal.commands import Command
from lzreplay_adapters.temporal.engine import Engine, core_sentence, describe_chain, location_of
from lzreplay_adapters.temporal.findings import UNKNOWN_WORKFLOW_ID, CommandCheck
from lzreplay_adapters.temporal.history import History
from lzreplay_adapters.temporal.matching import match
from lzreplay_adapters.temporal.payloads import Decoder, Values, has_codec, unreadable_encoding
from lzreplay_adapters.temporal.settings import replayer_settings
from lzreplay_adapters.temporal.source import HistorySource
from lzreplay_adapters.temporal.tap import TASK_EVENT, RunTap


class WorkflowDriver:
    def __init__(self, request: Request, source: HistorySource) -> None:
        self._settings = replayer_settings(
            request.subject, request.options, source.index.namespace or "default"
        )
        self._queries = tuple(dict.fromkeys(request.options.get("observe_query", ())))
        self._source = source

    def replay(self, runs: Iterator[Run]) -> Iterator[Run]:
        engine = None
        try:
            for run in runs:
                if engine is None or engine.broken:
                    engine = Engine(self._settings)
                    workflows = _Workflows(engine.config["workflows"], self._queries)
                try:
                    self._replay(run, engine, workflows)
                except ReplayProofError as error:
                    run.fail(error)
                if engine.broken:
                    engine.close()
                yield run
        finally:
            if engine:
                engine.close()

    def _replay(self, run: Run, engine: Engine, workflows: "_Workflows") -> None:
        whole = self._source.history(run.stream.id)
        history = whole.completed_part(sum(1 for _ in run.events))
        if history is None:
            raise ReplaySourceError(
                f"{self._source.name_of(run.stream.id)}: the history has no completed workflow task, so "
                "there is nothing to check. It is cut, or no worker has run it."
            )
        declared = workflows.queries_of(history.start.workflow_type.name)
        for topic, items in self._source.index.notes.items():
            run.note(topic, items)
        run.note("unobserved", (f"query {name}" for name in declared.difference(self._queries)))
        if not whole.closed:
            name = whole.start.workflow_id or run.stream.id
            run.note("still_running", [f"{name} (to event {len(whole.events)})"])

        tap = RunTap(run, history, Values(engine.config["data_converter"], history.run_ids()), self._queries)
        workflow_id = history.start.workflow_id or UNKNOWN_WORKFLOW_ID
        try:
            failure = engine.replay(WorkflowHistory(workflow_id, history.events), tap)
        except ReplayWorkerError:
            tap.detached = True
            if not engine.logged.failure:
                raise
            _report_raised(run, tap, engine.logged.failure)
            return
        _judge(run, tap, engine, history, failure, idle=history is whole and not whole.closed)
        _check_decoding(run, engine, history)
        if not run.findings:
            workflows.check_answers(run, declared, tap.answered)


def _judge(
    run: Run, tap: RunTap, engine: Engine, history: History, failure: Exception | None, *, idle: bool
) -> None:
    """`idle` says that the run is open, and that its history stops with the last task's commands."""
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

    check = CommandCheck(run, history, tap.values, decode)
    matching = match(history, tap.issued.commands, idle=idle)
    for rejection in tap.rejections:
        check.report_rejection(*rejection)
    if engine.logged.failure or tap.failed:
        check.compare_pairs(matching, before=tap.task)
        _report_raised(run, tap, engine.logged.failure or failure or RuntimeError("the workflow task failed"))
    elif isinstance(failure, NondeterminismError):
        check.report_nondeterminism(matching, tap.issued.commands, str(failure), tap.task)
    elif failure:
        raise ReplaySourceError(f"the Replayer cannot use this history: {core_sentence(str(failure))}")
    else:
        check.compare_pairs(matching, before=len(history.events) + 1)
        check.report_leftovers(matching, idle=idle)


def _check_decoding(run: Run, engine: Engine, history: History) -> None:
    """Without the right codec everything differs, and none of that is the code's fault."""
    dropped, converter = engine.logged.dropped_signals, engine.config["data_converter"]
    reasons = [*map(describe_chain, dropped), *(finding.actual or "" for finding in run.findings)]
    # With a codec, the stored encodings say nothing of what the converter gets.
    suspect = any("Unknown payload encoding" in why for why in reasons) if has_codec(converter) else reasons
    if suspect and (encoding := unreadable_encoding(history, converter)):
        run.findings.clear()
        raise ReplaySubjectError(
            f"its payloads are encoded as {encoding}. Give the worker's --codec or --data-converter."
        )
    # The first worker may have dropped such a signal too, so it is no finding.
    run.note("skipped", (f"a signal that cannot be decoded ({type(error).__name__})" for error in dropped))


def _report_raised(run: Run, tap: RunTap, error: BaseException) -> None:
    if isinstance(error, ReplayProofError):
        raise error
    if type(error).__name__ == "ExternalStorageError":
        raise ReplaySubjectError(
            f"a payload cannot be retrieved. Check --data-converter: {describe_chain(error)}"
        )
    finding = ReplayDivergence(
        seq=tap.task,
        event=TASK_EVENT,
        kind="raised",
        actual=describe_chain(error),
        location=location_of(error),
    )
    run.diverge(finding, fatal=True)


class _Workflows:
    """The workflow types that the Replayer knows, and their queries. The type None takes any other."""

    def __init__(self, classes: list[type], asked: tuple[str, ...]) -> None:
        definitions = list(map(definition, classes))
        self._queries = {one.name: {name for name in one.queries if name} for one in definitions}
        self._asked = asked
        self._known = set().union(*self._queries.values())
        for query in (one.queries[name] for one in definitions for name in asked if name in one.queries):
            try:
                inspect.signature(query.fn).bind(None)
            except TypeError:
                raise ReplayUsageError(
                    f"the query {query.name} takes arguments, so it cannot be observed"
                ) from None

    def queries_of(self, workflow_type: str) -> set[str]:
        queries = self._queries.get(workflow_type, self._queries.get(None))
        if queries is None:
            given = ", ".join(sorted(self._queries))
            raise ReplaySubjectError(
                f"the workflow type {workflow_type} is not among those given ({given}). "
                "Add its class to the subject, or leave its runs out of the source."
            )
        return queries

    def check_answers(self, run: Run, declared: set[str], answered: set[str]) -> None:
        for name in set(self._asked) - answered:
            if name in declared:
                run.note("unobserved", [f"query {name} (it only raised)"])
            elif name not in self._known:
                known = ", ".join(sorted(self._known)) or "none"
                raise ReplayUsageError(f"no workflow has a query named {name!r}. The queries are: {known}.")
