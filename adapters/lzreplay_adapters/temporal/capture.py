"""Save the histories that a test suite makes. The SDK is left alone until the suite imports it.

The suite's runs are those that its clients start, with their children and their later runs. A server
may be gone by the end of a test, so they are also fetched whenever a worker or a server shuts down.
"""

from __future__ import annotations

import functools
import itertools
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lzreplay import ReplayProofError
from lzreplay.adapter import Awaiter, Capture, after_import, set_for_now
from lzreplay_adapters.temporal.internals import SEND_REQUEST, STOP_SERVER, definition
from lzreplay_adapters.temporal.subject import check_name, named_in

if TYPE_CHECKING:
    from lzreplay_adapters.temporal.history import History

_FETCH_TIMEOUT = timedelta(seconds=20)
_log = logging.getLogger("lzreplay.capture")


@dataclass
class _SuiteRun:
    """`family` is the id of the workflow that a client started, from which this run descends.

    `starter` is set where a request may only have joined another's run. It is then the suite's only if
    that identity began it. A run is `due` while the current test may be adding to it.
    """

    service: Any
    namespace: str
    workflow_id: str
    run_id: str
    family: str
    starter: str | None = None
    test_name: str | None = None
    due: bool = True
    is_final: bool = False
    check: str | None = None
    unsaved: History | None = None
    path: Path | None = None
    problem: str | None = None


@contextmanager
def capturing() -> Iterator[Capture]:
    capture = SuiteCapture()

    def wrap(module: str, owner: str, name: str, around: Callable[..., Awaitable[Any]]) -> None:
        def patch(loaded: Any) -> None:
            cls = getattr(loaded, owner)

            @functools.wraps(original := getattr(cls, name))
            async def method(self: Any, *args: Any, **kwargs: Any) -> Any:
                return await around(functools.partial(original, self), self, *args, **kwargs)

            set_for_now(patches, cls, name, method)

        after_import(patches, module, patch)

    with ExitStack() as patches:
        wrap(*SEND_REQUEST, capture.request)
        wrap("temporalio.worker", "Worker", "run", capture.run_worker)
        wrap("temporalio.worker", "Worker", "shutdown", capture.stop_worker)
        wrap(*STOP_SERVER, capture.stop_server)
        yield capture


class SuiteCapture:
    def __init__(self) -> None:
        self._runs: dict[str, _SuiteRun] = {}
        self._known: set[str] = set()
        # By task queue and workflow type, the module of the class that a worker last ran it with.
        self._modules: dict[tuple[str, str | None], str] = {}

    def save(self, folder: Path, test_name: str) -> Iterable[Path]:
        if any(run.due for run in self._runs.values()):
            with closing(Awaiter()) as awaiter:
                awaiter.call(self._fetch_due)
        written = []
        for run in list(self._runs.values()):
            run.test_name = run.test_name or test_name
            if run.unsaved:
                written += _write(run, run.unsaved, folder)
            if run.problem and not run.path:
                _log.warning("%s: the run %s was not saved: %s", run.test_name, run.run_id, run.problem)
            run.due, run.unsaved, run.problem = False, None, None
            if run.is_final:
                del self._runs[run.run_id]
        return written

    async def request(self, call: Any, service: Any, /, rpc: str, req: Any, *args: Any, **kwargs: Any) -> Any:
        if rpc != "get_workflow_execution_history" or req.wait_new_event:
            self._wake(req)
        if rpc == "delete_workflow_execution":
            await self._fetch_due()
        response = await call(rpc, req, *args, **kwargs)
        for asked, answer in _starts(rpc, req, response):
            # The time-skipping server does not always say that it started the run.
            starter = None if answer.started else asked.identity
            workflow_id = asked.workflow_id
            self._add(_SuiteRun(service, req.namespace, workflow_id, answer.run_id, workflow_id, starter))
        if rpc == "reset_workflow_execution":
            workflow_id = req.workflow_execution.workflow_id
            self._add(_SuiteRun(service, req.namespace, workflow_id, response.run_id, workflow_id))
        return response

    async def run_worker(self, run: Any, worker: Any) -> None:
        for cls in worker.config()["workflows"]:
            self._modules[worker.task_queue, definition(cls).name] = cls.__module__
        await run()

    async def stop_worker(self, shutdown: Any, worker: Any) -> None:
        await shutdown()
        await self._fetch_due()

    async def stop_server(self, shutdown: Any, server: Any) -> None:
        try:
            # A server that is down already has no address.
            with suppress(RuntimeError):
                address = server.target
                for run in self._runs.values():
                    run.due |= run.service.config.target_host == address
                await self._fetch_due()
                for run in self._runs.values():
                    run.is_final |= run.service.config.target_host == address
        finally:
            await shutdown()

    def _add(self, run: _SuiteRun) -> None:
        if run.run_id and run.run_id not in self._known:
            self._known.add(run.run_id)
            self._runs[run.run_id] = run

    def _wake(self, request: Any) -> None:
        """A later test may go on with a run that an earlier one, or a fixture, began."""
        requests = [request, *(one.start_workflow for one in getattr(request, "operations", ()))]
        parts = (
            getattr(one, "workflow_execution", None) or getattr(one, "execution", one) for one in requests
        )
        ids = {getattr(part, "workflow_id", None) for part in parts}
        families = {run.family for run in self._runs.values() if run.workflow_id in ids}
        for run in self._runs.values() if families else ():
            run.due |= run.family in families

    async def _fetch_due(self) -> None:
        done: set[str] = set()
        while due := [
            one for id, one in self._runs.items() if one.due and not one.is_final and id not in done
        ]:
            for run in due:
                done.add(run.run_id)
                try:
                    await self._fetch(run)
                except Exception as error:
                    run.problem = str(error)  # It must not fail the test.

    async def _fetch(self, run: _SuiteRun) -> None:
        from temporalio.client import Client

        from lzreplay_adapters.temporal.server import ServerRun, fetch_history

        client = Client(run.service, namespace=run.namespace)
        fetch = functools.partial(fetch_history, client, retry=False, timeout=_FETCH_TIMEOUT)
        history = await fetch(ServerRun(run.workflow_id, run.run_id))
        if history is None or isinstance(history, Exception):
            run.problem, run.is_final = str(history or "the server no longer has it"), True
            return
        next_run_id = history.events[
            -1
        ].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        if next_run_id and (history.start.HasField("retry_policy") or history.start.cron_schedule):
            successor = await fetch(ServerRun(run.workflow_id, next_run_id))
            if successor and not isinstance(successor, Exception):
                history = history.with_true_ending(successor)
        is_ours = run.starter in (None, history.start.identity)
        run.is_final = history.closed or not is_ours
        # A run that no worker has begun holds nothing to check.
        if is_ours and history.tasks:
            run.unsaved, run.check = history, run.check or self._check_of(history)
        for namespace, workflow_id, run_id in _descendants(history) if is_ours else ():
            place_of = (run.service, namespace or run.namespace, workflow_id, run_id)
            self._add(_SuiteRun(*place_of, run.family, test_name=run.test_name))

    def _check_of(self, history: History) -> str:
        queue, name = history.start.task_queue.name, history.start.workflow_type.name
        if module := self._modules.get((queue, name)) or self._modules.get((queue, None)):
            return check_name(module)
        # The worker is in another process.
        loaded = (cls for one in list(sys.modules.values()) if one for cls in named_in(one))
        return check_name(
            next((cls.__module__ for cls in loaded if definition(cls).name == name), "workflows")
        )


def _starts(rpc: str, request: Any, response: Any) -> list[tuple[Any, Any]]:
    """Each request to start a workflow, with its answer."""
    if rpc == "execute_multi_operation":
        pairs = zip(request.operations, response.responses, strict=False)
        return [(one.start_workflow, answer.start_workflow) for one, answer in pairs]
    is_start = rpc in ("start_workflow_execution", "signal_with_start_workflow_execution")
    return [(request, response)] if is_start else []


def _descendants(history: History) -> Iterator[tuple[str, str, str]]:
    """The namespace, workflow id and run id of each child, and of the run that follows this one."""
    for child in history.attributes("ChildWorkflowExecutionStarted"):
        yield child.namespace, child.workflow_execution.workflow_id, child.workflow_execution.run_id
    if history.closed:
        [ending] = history.attributes(history.names[-1])
        yield "", history.start.workflow_id, getattr(ending, "new_execution_run_id", "")


def _write(run: _SuiteRun, history: History, folder: Path) -> list[Path]:
    """A run that has grown replaces its own file. A new one takes the first free name."""
    from lzreplay_adapters.temporal.files import write_history

    endings = itertools.chain([""], (f".{number}" for number in itertools.count(2)))
    paths = (folder / str(run.check) / f"{run.test_name}{ending}.json" for ending in endings)
    try:
        path = run.path or next(one for one in paths if not os.path.lexists(one))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_history(path, history, overwrite=bool(run.path))
    except (OSError, ReplayProofError) as error:
        run.problem = str(error)
        return []
    is_new, run.path = run.path is None, path
    return [path] if is_new else []
