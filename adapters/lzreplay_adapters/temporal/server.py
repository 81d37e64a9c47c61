"""Read histories from a live server. Its only calls are to list runs and to get a history."""

import asyncio
import atexit
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import (
    GetWorkflowExecutionHistoryRequest,
    ListWorkflowExecutionsRequest,
)
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from lzreplay import ReplaySourceError, ReplayUsageError
from lzreplay.adapter import Awaiter, redact
from lzreplay_adapters.temporal.history import MAX_EVENTS, History, checked_history

DEFAULT_PORT = 7233
CONNECT_TIMEOUT_S = 15
CALL_TIMEOUT = timedelta(seconds=60)
RUNS_PER_PAGE = 200
EVENTS_PER_PAGE = 256  # A server logs a warning if it is asked for more.
FETCHES_AT_ONCE = 8

_T = TypeVar("_T")
# None for a run that has been deleted since it was listed.
Fetched = History | ReplaySourceError | None


@dataclass(frozen=True)
class ServerRun:
    workflow_id: str
    run_id: str


def parse_url(url: str) -> tuple[str, str | None]:
    """The address, and the namespace if the URL names one."""
    try:
        parts = urlsplit(url)
        if parts.hostname and not (parts.query or parts.fragment or "@" in parts.netloc):
            address = parts.netloc if parts.port else f"{parts.netloc}:{DEFAULT_PORT}"
            return address, unquote(parts.path.strip("/")) or None
    except ValueError:
        pass
    raise ReplayUsageError(
        "a server is written temporal://host:port/namespace, and nothing more. Give a filter with --query, "
        "and credentials in TEMPORAL_API_KEY, the TEMPORAL_TLS_* variables or a temporal.toml profile."
    )


class Server:
    def __init__(self, source: str | Client, namespace: str | None) -> None:
        """`namespace` applies to a URL that names none."""
        self._awaiter = Awaiter()
        self._name = redact(source) if isinstance(source, str) else "the Temporal server"
        try:
            self._client = (
                self._call(partial(_connect, namespace), source) if isinstance(source, str) else source
            )
        except BaseException:
            self.close()
            raise
        self.namespace = self._client.namespace

    def runs(self, query: str) -> list[ServerRun]:
        return self._call(self._list, query)

    def histories(self, runs: list[ServerRun]) -> Iterator[Fetched]:
        async def fetch(batch: list[ServerRun]) -> list[Fetched]:
            return await asyncio.gather(*(fetch_history(self._client, run) for run in batch))

        for start in range(0, len(runs), FETCHES_AT_ONCE):
            yield from self._call(fetch, runs[start : start + FETCHES_AT_ONCE])

    def close(self) -> None:
        self._awaiter.close()
        outlast_native_threads()

    def _call(self, function: Callable[[Any], Awaitable[_T]], argument: object) -> _T:
        try:
            result: _T = self._awaiter.call(function, argument)
        except ReplayUsageError:
            raise
        except (RPCError, RuntimeError, OSError, ValueError) as error:
            raise ReplaySourceError(
                f"cannot read {self._name}: {str(error) or 'it did not answer'}"
            ) from None
        return result

    async def _list(self, query: str) -> list[ServerRun]:
        request = ListWorkflowExecutionsRequest(
            namespace=self.namespace, query=query, page_size=RUNS_PER_PAGE
        )
        runs = [
            ServerRun(info.execution.workflow_id, info.execution.run_id)
            async for page in _pages(self._client.workflow_service.list_workflow_executions, request)
            for info in page.executions
        ]
        # A run that closes while the list is read can appear on two pages.
        return list(dict.fromkeys(runs))


async def fetch_history(client: Client, run: ServerRun, **call: Any) -> Fetched:
    """`call` may set the `retry` and the `timeout` of each request."""
    request = GetWorkflowExecutionHistoryRequest(
        namespace=client.namespace,
        execution=WorkflowExecution(workflow_id=run.workflow_id, run_id=run.run_id),
        maximum_page_size=EVENTS_PER_PAGE,
    )
    events = []
    try:
        async for page in _pages(client.workflow_service.get_workflow_execution_history, request, **call):
            events += page.history.events
            if len(events) > MAX_EVENTS:
                break
        return checked_history(events, run.workflow_id) if events else None
    except ReplaySourceError as error:
        return error
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None


async def _connect(namespace: str | None, url: str) -> Client:
    address, named = parse_url(url)
    settings: dict[str, Any] = {**ClientConfig.load_client_connect_config(), "target_host": address}
    if named or namespace:
        settings["namespace"] = named or namespace
    return await asyncio.wait_for(Client.connect(**settings), CONNECT_TIMEOUT_S)


async def _pages(
    call: Callable[..., Awaitable[Any]], request: Any, retry: bool = True, timeout: timedelta = CALL_TIMEOUT
) -> AsyncIterator[Any]:
    while True:
        page = await call(request, retry=retry, timeout=timeout)
        yield page
        if not page.next_page_token:
            return
        request.next_page_token = page.next_page_token


@cache
def outlast_native_threads() -> None:
    """Have the interpreter end a little later, since the SDK's native thread stays in Python after a call.

    With older SDKs, such as 1.26, an interpreter that ends in that moment aborts, and loses its exit code.
    """
    atexit.register(time.sleep, 0.1)
