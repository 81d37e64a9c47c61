"""Replay each run through the user's workflows, and judge what came of it."""

import inspect
import shlex

from temporalio.client import WorkflowHistory

from lzreplay import ReplaySourceError, ReplayUsageError, ReplayWorkerError
from lzreplay.adapter import Driver, NotDefined, Request, Run, Topic
from lzreplay_adapters.temporal.engine import Engine
from lzreplay_adapters.temporal.findings import UNKNOWN_WORKFLOW_ID
from lzreplay_adapters.temporal.matching import Matching
from lzreplay_adapters.temporal.settings import replayer_settings
from lzreplay_adapters.temporal.source import HistorySource
from lzreplay_adapters.temporal.subject import definition
from lzreplay_adapters.temporal.tap import RunTap
from lzreplay_adapters.temporal.verdict import judge, report_raised

_STILL_RUNNING = Topic("still_running", weakens_pass=False)
_VERSION_1_LACKS = (
    "commands (they are compared with the history)",
    "which signals were handled",
    "a workflow's current details and versioning behaviour",
)


class WorkflowDriver(Driver):
    formats = ("temporal",)
    checkpoints_each_event = False

    def __init__(self, request: Request, source: HistorySource) -> None:
        self._settings = replayer_settings(
            request.subject, request.options, source.index.namespace or "default"
        )
        self._queries = tuple(dict.fromkeys(request.options.get("observe_query", ())))
        self._source = source

    def start(self) -> None:
        self._engine = Engine(self._settings)
        self._workflows = _Workflows(self._engine.config["workflows"], self._queries)

    def replay(self, run: Run) -> None:
        if self._engine.broken:
            self.stop()
            self.start()
        self._replay(run, self._engine, self._workflows)

    def stop(self) -> None:
        self._engine.close()

    def _replay(self, run: Run, engine: Engine, workflows: "_Workflows") -> None:
        whole = self._source.history(run.stream.id)
        history = whole.completed_part(sum(1 for _ in run.events))
        if history is None:
            raise ReplaySourceError(
                f"{self._source.name_of(run.stream.id)}: the history has no completed workflow task, so "
                "there is nothing to check."
            )
        declared = workflows.queries_of(history.start.workflow_type.name)
        for topic, items in self._source.index.notes.items():
            run.note(topic, items)
        run.note("unobserved", (f"query {name}" for name in declared.difference(self._queries)))
        if run.version == 1:
            run.note("version_1_lacks", _VERSION_1_LACKS)
        if not whole.closed:
            run.note(
                _STILL_RUNNING,
                [f"{run.stream.id} (to event {len(whole.events)})"],
            )

        matching = Matching(history, idle=history is whole and not whole.closed)
        tap = RunTap(run, matching, engine.config["data_converter"], self._queries)
        workflow_id = history.start.workflow_id or UNKNOWN_WORKFLOW_ID
        try:
            failure = engine.replay(WorkflowHistory(workflow_id, history.events), tap)
        except ReplayWorkerError:
            tap.detached = True
            if not engine.logged.failure:
                raise
            report_raised(run, tap, engine.logged.failure)
            return
        judge(run, tap, engine, failure)
        if not run.findings:
            workflows.check_answers(run, declared, tap.answered)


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
            raise NotDefined(
                f"the workflow type {workflow_type} is not among those given ({given}). Add its class "
                f"to the subject or, if it is retired, give --exclude-type {shlex.quote(workflow_type)}"
            )
        return queries

    def check_answers(self, run: Run, declared: set[str], answered: set[str]) -> None:
        for name in set(self._asked) - answered:
            if name in declared:
                run.note("unobserved", [f"query {name} (it only raised)"])
            elif name not in self._known:
                known = ", ".join(sorted(self._known)) or "none"
                raise ReplayUsageError(f"no workflow has a query named {name!r}. The queries are: {known}.")
