"""Replay each run through the user's workflows, and judge what came of it."""

import inspect
import shlex

from temporalio.client import WorkflowHistory

from lzreplay import ReplaySourceError, ReplayUsageError
from lzreplay.adapter import Driver, NotDefined, Reach, Request, Run, Topic
from lzreplay_adapters.temporal.findings import UNKNOWN_WORKFLOW_ID
from lzreplay_adapters.temporal.internals import definition
from lzreplay_adapters.temporal.matching import Matching
from lzreplay_adapters.temporal.patch_advice import PatchTally
from lzreplay_adapters.temporal.reach import WorkflowReach
from lzreplay_adapters.temporal.replayer import ThreadedReplayer
from lzreplay_adapters.temporal.settings import codec_of, replayer_settings
from lzreplay_adapters.temporal.source import HistorySource
from lzreplay_adapters.temporal.tap import RunTap
from lzreplay_adapters.temporal.verdict import judge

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
        super().__init__(request, source)
        self._settings = replayer_settings(request, source.listing.namespace or "default")
        self._asked = tuple(dict.fromkeys(request.options.get("observe_query", ())))

    def start(self) -> None:
        self._start_replayer()
        self._reached = WorkflowReach(self._replayer.config["workflows"])

    def _start_replayer(self) -> None:
        self._replayer = ThreadedReplayer(self._settings, codec_of(self.request.key))
        definitions = list(map(definition, self._replayer.config["workflows"]))
        # By workflow type. The type None takes any other.
        self._queries = {one.name: {name for name in one.queries if name} for one in definitions}
        for query in (
            one.queries[name] for one in definitions for name in self._asked if name in one.queries
        ):
            try:
                inspect.signature(query.fn).bind(None)
            except TypeError:
                if query.name in self.request.may_lack:
                    self._asked = tuple(name for name in self._asked if name != query.name)
                    continue
                message = f"the query {query.name} takes arguments, so it cannot be observed"
                raise ReplayUsageError(message) from None

    def replay(self, run: Run) -> None:
        if self._replayer.broken:
            self.stop()
            self._start_replayer()
        whole = self.source.history(run.stream.id)
        seqs = run.seqs()
        history = whole.completed_part(len(whole.events) if seqs is None else max(seqs, default=0))
        if history is None:
            raise ReplaySourceError(
                f"{self.source.name_of(run.stream.id)}: the history has no completed workflow task, so "
                "there is nothing to check."
            )
        declared = self._queries_of(history.start.workflow_type.name)
        run.note("unobserved", (f"query {name}" for name in declared.difference(self._asked)))
        if run.version == 1:
            run.note("version_1_lacks", _VERSION_1_LACKS)
        if not whole.closed:
            run.note(_STILL_RUNNING, [f"{run.stream.id} (to event {len(whole.events)})"])

        matching = Matching(history, idle=history is whole and not whole.closed)
        tap = RunTap(run, matching, self._replayer.config["data_converter"], self._asked)
        given = WorkflowHistory(history.start.workflow_id or UNKNOWN_WORKFLOW_ID, history.events)
        is_replayed = False
        try:
            try:
                failure = self._replayer.replay(given, tap.instance_for, tap.logged)
            finally:
                tap.detached = True
            is_replayed = judge(run, tap, self._replayer, failure)
        finally:
            self._reached.add(run.reach, whole, history, tap.check.seen, is_replayed=is_replayed)
        if is_replayed:
            self._check_answers(run, declared, tap.answered)

    def declare(self, reach: Reach) -> None:
        self._reached.declare(reach)
        reach.absorb(
            Reach(tallies={"patches": PatchTally(is_filtered=bool(self.request.options.get("query")))})
        )

    def stop(self) -> None:
        self._replayer.close()

    def _queries_of(self, workflow_type: str) -> set[str]:
        queries = self._queries.get(workflow_type, self._queries.get(None))
        if queries is None:
            given = ", ".join(sorted(self._queries))
            raise NotDefined(
                f"the workflow type {workflow_type} is not among those given ({given}). Add its class "
                f"to the subject or, if it is retired, give --exclude-type {shlex.quote(workflow_type)}"
            )
        return queries

    def _check_answers(self, run: Run, declared: set[str], answered: set[str]) -> None:
        for name in set(self._asked) - answered:
            if name in declared:
                run.note("unobserved", [f"query {name} (it only raised)"])
            elif name not in (known := set().union(*self._queries.values())) | self.request.may_lack:
                listed = ", ".join(sorted(known)) or "none"
                raise ReplayUsageError(f"no workflow has a query named {name!r}. The queries are: {listed}.")
