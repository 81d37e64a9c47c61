"""The SDK's Replayer, on threads of its own, so that it needs no event loop and can be given up on."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from queue import SimpleQueue
from typing import Any, TypeVar

from temporalio.client import WorkflowHistory
from temporalio.converter import PayloadCodec
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import Replayer, WorkflowInstance, WorkflowInstanceDetails, WorkflowRunner
from temporalio.workflow import NondeterminismError

from lzreplay import ReplaySubjectError, ReplayWorkerError
from lzreplay_adapters.temporal.internals import LOGGERS, Logged, config_of, definition
from lzreplay_adapters.temporal.payloads import describe_chain, read_only, without_data
from lzreplay_adapters.temporal.server import outlast_native_threads

_T = TypeVar("_T")
# In each activation, the instance calls the last argument to start the SDK's deadlock timer.
MakeInstance = Callable[[WorkflowRunner, WorkflowInstanceDetails, Callable[[], None]], WorkflowInstance]


class _Thread(threading.Thread):
    def __init__(self, owner: "ThreadedReplayer", target: Callable[[], None]) -> None:
        super().__init__(target=target, name="lzreplay-temporal", daemon=True)
        self.owner = owner
        self.start()


def _divert(record: logging.LogRecord) -> bool:
    if isinstance(thread := threading.current_thread(), _Thread):
        thread.owner.logged.add(record)
    return not isinstance(thread, _Thread)


@cache
def _quiet_runtime() -> Runtime:
    """What the SDK would log of our replays goes into the report instead."""
    for name in LOGGERS:
        logging.getLogger(name).addFilter(_divert)
    return Runtime(telemetry=TelemetryConfig(logging=None))


class _Activations(ThreadPoolExecutor):
    """The SDK starts its deadlock timer when `submit` returns, so that waits for the observer."""

    def __init__(self, owner: "ThreadedReplayer") -> None:
        super().__init__(1)
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self.observed = threading.Event()
        _Thread(owner, self._work)

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future = Future[_T]()
        self.observed.clear()
        self._jobs.put((future, lambda: fn(*args, **kwargs)))
        self.observed.wait()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            future, function = job
            if future.set_running_or_notify_cancel():
                try:
                    result = function()
                except BaseException as error:
                    self.observed.set()
                    # Anything else, such as sys.exit() in a workflow, would stop the event loop.
                    wrapped = RuntimeError("the workflow raised what no worker can handle")
                    wrapped.__cause__ = error
                    future.set_exception(error if isinstance(error, Exception) else wrapped)
                else:
                    self.observed.set()
                    future.set_result(result)


class _TappedRunner(WorkflowRunner):
    def __init__(self, runner: WorkflowRunner, owner: "ThreadedReplayer") -> None:
        self._runner, self._owner = runner, owner

    def prepare_workflow(self, defn: Any) -> None:
        self._runner.prepare_workflow(defn)

    def set_worker_level_failure_exception_types(self, types: Any) -> None:
        self._runner.set_worker_level_failure_exception_types(types)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        return self._owner.make_instance(self._runner, det, self._owner.activations.observed.set)


class ThreadedReplayer:
    """One Replayer for many histories, since each new one imports every workflow again.

    `config` is the Replayer's once the plugins have had their say.
    """

    def __init__(self, settings: Mapping[str, Any], codec: PayloadCodec | None = None) -> None:
        """`codec` takes the place of any that the settings or their plugins give."""
        self._codec = codec
        self.logged, self.broken, self.activations = Logged(), False, _Activations(self)
        self.config: dict[str, Any] = {}
        self._histories: asyncio.Queue[WorkflowHistory | None] = asyncio.Queue()
        self._result: Future[Exception | None] = Future()
        self._loop = asyncio.new_event_loop()
        self._thread = _Thread(self, lambda: self._run(settings))
        error: BaseException | None = self._wait(self._result)
        if error:
            self.close()
            # An older SDK's clean-up trips over the real error.
            error = error.__context__ or error if isinstance(error, UnboundLocalError) else error
            raise ReplaySubjectError(f"the workflows cannot be loaded: {describe_chain(error)}") from error

    def replay(self, history: WorkflowHistory, make: MakeInstance, logged: Logged) -> Exception | None:
        """What the stock Replayer says of it."""
        self.make_instance, self.logged, self._result = make, logged, Future()
        self._loop.call_soon_threadsafe(self._histories.put_nowait, history)
        failure = self._wait(self._result)
        if self.broken and failure and not logged.failure:
            raise ReplayWorkerError(f"the Replayer stopped: {without_data(failure)}")
        # An older core takes no further history once nondeterminism has failed a workflow.
        declared = (definition(cls).failure_exception_types for cls in self.config["workflows"])
        failing = (*self.config["workflow_failure_exception_types"], *chain.from_iterable(declared))
        self.broken |= isinstance(failure, NondeterminismError) and isinstance(failure, failing)
        return failure

    def call(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        """A codec may be tied to the loop on which it was first used."""
        return self._wait(asyncio.run_coroutine_threadsafe(coroutine, self._loop))

    def close(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._histories.put_nowait, None)
        while not self.broken and self._thread.is_alive():
            self._thread.join(1)
        outlast_native_threads()

    def _wait(self, future: Future[_T]) -> _T:
        """In slices, so that the check's time limit can interrupt it. The Replayer is `broken` if it does."""
        was_broken, self.broken = self.broken, True
        while not wait([future], 1).done:
            continue
        self.broken = was_broken or self._loop.is_closed()
        return future.result()

    def _run(self, settings: Mapping[str, Any]) -> None:
        failure = None
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve(settings))
        except Exception as error:
            failure = error
        self.activations.shutdown()
        if not self._result.done():
            self._result.set_result(failure or RuntimeError("it was shut down"))

    async def _serve(self, settings: Mapping[str, Any]) -> None:
        replayer = Replayer(**settings, runtime=_quiet_runtime())
        # A plugin may replace or inspect the runner, so the tap goes on after the last one.
        self.config = config = config_of(replayer)
        for name in ("workflow_runner", "unsandboxed_workflow_runner"):
            config[name] = _TappedRunner(config[name], self)
        if self._codec:
            config["data_converter"] = replace(config["data_converter"], payload_codec=self._codec)
        config["data_converter"] = read_only(config["data_converter"])
        config["workflow_task_executor"] = self.activations
        config["disable_safe_workflow_eviction"] = False

        async def histories() -> AsyncIterator[WorkflowHistory]:
            while history := await self._histories.get():
                yield history

        async with replayer.workflow_replay_iterator(histories()) as results:
            self._result.set_result(None)
            async for result in results:
                self._result.set_result(result.replay_failure)
