"""Watch one run's activations: gather its commands, and observe its state after each workflow task."""

import dataclasses
import sys
from bisect import bisect
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any, cast

from temporalio.api.failure.v1 import Failure
from temporalio.converter import DataConverter
from temporalio.worker import WorkflowInstance, WorkflowInstanceDetails, WorkflowRunner

from lzreplay import INITIAL_SEQ, ReplayDivergence, ReplayProofError, ReplaySubjectError
from lzreplay.adapter import Run
from lzreplay_adapters.temporal import bridge
from lzreplay_adapters.temporal.bridge import Activation, Completion
from lzreplay_adapters.temporal.cells import CURRENT_DETAILS, VERSIONING_BEHAVIOR, CommandCells, CommandFacts
from lzreplay_adapters.temporal.findings import HistoryCheck
from lzreplay_adapters.temporal.interceptors import Inbound, Seen
from lzreplay_adapters.temporal.internals import BUILT_IN_QUERY, NO_SUCH_QUERY, Logged
from lzreplay_adapters.temporal.matching import Matching
from lzreplay_adapters.temporal.payloads import PayloadReader, without_data
from lzreplay_adapters.temporal.sets import places_of, sorted_at
from lzreplay_adapters.temporal.state import StateReader

TASK_EVENT = "WorkflowTaskStarted"


class _Instance:
    """The SDK keeps adding methods to `WorkflowInstance`, so all but one are passed through."""

    def __init__(self, inner: WorkflowInstance, activate: Callable[[Activation], Completion]) -> None:
        self._inner, self.activate = inner, activate

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class RunTap:
    """A task can take several activations, so it is observed when the next task or the eviction comes.

    `task` is the id of the WorkflowTaskStarted event that the replay has reached.
    """

    def __init__(
        self, run: Run, matching: Matching, converter: DataConverter, queries: Sequence[str]
    ) -> None:
        history = matching.history
        self._run, self._history, self._queries = run, history, queries
        self._task_ids = [task.started for task in history.tasks]
        self.task = self._task_ids[0]
        self.answered: set[str] = set()
        self._disturbed: set[str] = set()
        self.failed = self.detached = False
        self.logged = Logged()
        self.facts = run.facts = CommandFacts(type=history.start.workflow_type.name)
        self._seen = Seen(PayloadReader(converter, history.run_ids()))
        self._values = self._seen.values
        if run.version == 1:
            self._values = PayloadReader(converter, history.run_ids())
            self._seen.on_set = self._values.add_set
        self.check = HistoryCheck(run, matching, self._seen, self.logged)
        self._issued = bridge.IssuedCommands(history)
        self._commands = CommandCells(run, self.check, self.facts, self._values)
        self._state = StateReader(run, self._values.read)
        self._unobserved: Activation | None = None
        self._versioning = ""
        self._steps = 0

    def instance_for(
        self, runner: WorkflowRunner, details: WorkflowInstanceDetails, observed: Callable[[], None]
    ) -> WorkflowInstance:
        details = dataclasses.replace(
            details,
            info=dataclasses.replace(details.info, task_queue=self._history.start.task_queue.name),
            interceptor_classes=[cast(Any, partial(Inbound, self._seen)), *details.interceptor_classes],
        )
        with self._probed(INITIAL_SEQ):
            self._inner = runner.create_instance(details)
            self._run.checkpoint(dict)
        return cast(WorkflowInstance, _Instance(self._inner, partial(self._activate, observed)))

    def _activate(self, observed: Callable[[], None], activation: Activation) -> Completion:
        if bridge.is_eviction(activation):
            if bridge.is_clean_eviction(activation):
                self._observe(final=True)
            observed()
            try:
                # It runs the workflow's `finally` blocks, which may hang.
                with self._run.handling(len(self._history.names), self._history.names[-1], lambda: None):
                    return self._run.dispose(partial(self._inner.activate, activation))
            except Exception:
                return bridge.no_commands()  # The SDK would retry for ever.
        # At the end of a history, the core may count events that came after the task's start.
        task = self._task_ids[max(bisect(self._task_ids, activation.history_length) - 1, 0)]
        activation.history_length = task
        if task != self.task:
            self._observe(final=False)
        self.task, self._unobserved, self.failed = task, None, True
        bridge.run_validators(activation, self.check.updates)
        seen = self._seen
        seen.sent_signals.update(bridge.signals_in(activation))
        seen.given.clear()
        with self._probed(task):
            # Tracing slows the workflow, which must not pass for a deadlock.
            if sys.gettrace() is None:
                observed()
            completion = self._inner.activate(activation)
        seen.waiting_at = seen.line_of_main()
        if not completion.HasField("failed"):
            self._commands.add(self._issued.read(completion, task, seen.given, seen.ending))
            self._versioning = bridge.versioning_behavior(completion)
            self._unobserved, self.failed = activation, False
        return completion

    def _observe(self, *, final: bool) -> None:
        run, activation, self._unobserved = self._run, self._unobserved, None
        if activation is None or not run.is_going or self.detached:
            return
        cells = partial(self._cells, activation)
        run.calling, run.awaited = partial(self._call_within, activation), _result_of
        try:
            self._commands.end_task(self.task, final=final)
            with self._probed(self.task):
                run.checkpoint(cells)
                if final:
                    run.end()
        except ReplayProofError as error:
            run.fail(error)
        except Exception as error:
            # It must not pass for the workflow's own.
            what = without_data(error)
            run.fail(ReplaySubjectError(f"the state after event {self.task} cannot be observed: {what}"))
        run.note("unobserved", self._issued.unread)
        self._steps += 1
        if self._steps % run.stride == 0:
            self._commands.forget()

    def _call_within(self, activation: Activation, read: Callable[[], Any]) -> Any:
        """Call it as a query is called: in the sandbox, with the workflow's clock, and with no commands."""
        result: Future[Any] = Future()

        def errand() -> None:
            try:
                result.set_result(read())
            except Exception as error:
                result.set_exception(error)

        self._seen.errand = errand
        try:
            self._inner.activate(bridge.as_query(activation, BUILT_IN_QUERY))
        finally:
            self._seen.errand = None
        return self._state.value("a property", result.result(0))

    def _cells(self, activation: Activation) -> dict[str, object]:
        cells = self._attributes()
        if self._queries:
            cells = self._with_answers(cells, activation)
        state = set(cells)
        # A workflow with no attributes has still been checked, by its commands.
        cells["workflow.type"] = self._history.start.workflow_type.name
        if self._run.version > 1:
            self._add_own_settings(cells)
        self._commands.add_to(cells, self.task)
        self.facts.of_commands.update(cells.keys() - state)
        return cells

    def _add_own_settings(self, cells: dict[str, object]) -> None:
        """Add what the workflow says of itself without giving a command."""
        if self._seen.details:
            cells[CURRENT_DETAILS] = self._seen.details
        if location := self.check.location(self._seen.details_line):
            self.facts.lines[CURRENT_DETAILS, self.task] = location
        if self._versioning:
            cells[VERSIONING_BEHAVIOR] = self._versioning

    def _attributes(self) -> dict[str, object]:
        return {} if self._seen.instance is None else self._state.cells(self._seen.instance)

    def _with_answers(self, cells: dict[str, object], activation: Activation) -> dict[str, object]:
        run, answers = self._run, {}
        before = self._encoded(cells)
        for name in self._queries:
            answer = bridge.answer(self._inner.activate(bridge.as_query(activation, name)))
            value = self._values.read(answer)
            if not isinstance(answer, Failure):
                if run.version > 1 and (sets := self._seen.sets_in_answer):
                    value = sorted_at(places_of(sets, "result", [value]), value, ("result", 0), marked=True)
                self.answered.add(name)
                answers[f"query.{name}"] = value
            elif NO_SUCH_QUERY not in value.get("message", ""):
                answers[f"query.{name}"] = {"raised": value.get("application_failure_info", {}).get("type")}
        after = self._encoded(cells := self._attributes())
        for label in sorted(before.keys() | after.keys()):
            if before.get(label) != after.get(label) and label not in self._disturbed:
                self._disturbed.add(label)
                finding = ReplayDivergence(
                    seq=self.task,
                    event=TASK_EVENT,
                    kind="value",
                    label=label,
                    cause="observation",
                    detail=f"asking {' or '.join(self._queries)} changed it, and a query must change nothing",
                )
                run.diverge(finding.with_values(before.get(label), after.get(label)))
        return cells | answers

    def _encoded(self, cells: dict[str, object]) -> dict[str, bytes]:
        encoded = {}
        for label, value in self._run.without_ignored(cells).items():
            try:
                encoded[label] = self._run.encoder.encode(value)
            except ReplayProofError:
                continue  # The checkpoint will refuse it, by name.
        return encoded

    def _probed(self, seq: int) -> Run:
        return self._run.handling(
            seq, None if seq == INITIAL_SEQ else TASK_EVENT, lambda: self._seen.instance
        )


def _result_of(awaitable: Any) -> Any:
    """Time stands still between two workflow tasks, so what has to wait never ends."""
    with closing(awaitable.__await__()) as steps:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value
    raise ReplaySubjectError("a method that waits for something cannot be observed")
