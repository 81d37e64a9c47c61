"""The SDK's Replayer, on threads of its own, so that it needs no event loop and can be given up on."""

import asyncio
import logging
import re
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from temporalio.client import WorkflowHistory
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import Replayer, WorkflowInstance, WorkflowInstanceDetails, WorkflowRunner
from temporalio.workflow import NondeterminismError

from lzreplay import ReplaySubjectError, ReplayWorkerError
from lzreplay.adapter import Shown, describe_exception, raised_at
from lzreplay_adapters.temporal.payloads import read_only, without_data
from lzreplay_adapters.temporal.subject import definition

STALL_S = 60.0

_DROPPED = "Failed deserializing signal"

_T = TypeVar("_T")


class Tap(Protocol):
    @property
    def logged(self) -> "Logged": ...

    def instance_for(
        self, runner: WorkflowRunner, details: WorkflowInstanceDetails, observed: Callable[[], None]
    ) -> WorkflowInstance:
        """In each activation, the instance calls `observed` to start the SDK's deadlock timer."""


@dataclass
class Logged:
    """The SDK tells a caller only the text of a failure, but it logs the exception."""

    failure: BaseException | None = None
    # By the text of the log record, which names the signal.
    dropped_signals: dict[str, BaseException] = field(default_factory=dict)

    def why_dropped(self, signal: str) -> BaseException | None:
        starts = tuple(f"{_DROPPED} input for {signal}{end}" for end in (" on workflow ", ", dropping"))
        return next((why for text, why in self.dropped_signals.items() if text.startswith(starts)), None)


class _Thread(threading.Thread):
    def __init__(self, engine: "Engine", target: Callable[[], None]) -> None:
        super().__init__(target=target, name="lzreplay-temporal", daemon=True)
        self.engine = engine
        self.start()


def _capture(record: logging.LogRecord) -> bool:
    thread = threading.current_thread()
    if not isinstance(thread, _Thread):
        return True
    logged, error = thread.engine.logged, record.exc_info[1] if record.exc_info else None
    if error and str(record.msg).startswith(("Failed activation", "Failed handling activation")):
        logged.failure = logged.failure or error
    elif error and str(record.msg).startswith(_DROPPED):
        logged.dropped_signals.setdefault(str(record.msg), error)
    return False


@cache
def _quiet_runtime() -> Runtime:
    """What the SDK would log of our replays goes into the report instead."""
    for name in ("_workflow", "_workflow_instance", "_replayer"):
        logging.getLogger(f"temporalio.worker.{name}").addFilter(_capture)
    return Runtime(telemetry=TelemetryConfig(logging=None))


class _Activations(ThreadPoolExecutor):
    """The SDK starts its deadlock timer when `submit` returns, so that waits for the observer."""

    def __init__(self, engine: "Engine") -> None:
        super().__init__(1)
        self.count = 0
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._observing = threading.Lock()
        _Thread(engine, self._work)

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future = Future[_T]()
        self.count += 1
        self._observing.acquire(blocking=False)
        self._jobs.put((future, lambda: fn(*args, **kwargs)))
        self._observing.acquire(timeout=STALL_S / 2)
        return future

    def observed(self) -> None:
        with suppress(RuntimeError):
            self._observing.release()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)

    def _then_release(self, function: Callable[[], _T]) -> _T:
        try:
            return function()
        finally:
            self.observed()

    def _work(self) -> None:
        while job := self._jobs.get():
            future, function = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._then_release(function))
                except BaseException as error:
                    # Anything else, such as sys.exit() in a workflow, would stop the event loop.
                    wrapped = RuntimeError("the workflow raised what no worker can handle")
                    wrapped.__cause__ = error
                    future.set_exception(error if isinstance(error, Exception) else wrapped)


class _TappedRunner(WorkflowRunner):
    def __init__(self, runner: WorkflowRunner, create: Callable[..., WorkflowInstance]) -> None:
        self._runner, self._create = runner, create

    def prepare_workflow(self, defn: Any) -> None:
        self._runner.prepare_workflow(defn)

    def set_worker_level_failure_exception_types(self, types: Any) -> None:
        self._runner.set_worker_level_failure_exception_types(types)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        return self._create(self._runner, det)


class Engine:
    """One Replayer for many histories, since each new one imports every workflow again.

    `config` is the Replayer's once the plugins have had their say.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.logged = Logged()
        self.broken = False
        self.config: dict[str, Any] = {}
        self._tap: Tap | None = None
        self._activations = _Activations(self)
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

    def replay(self, history: WorkflowHistory, tap: Tap) -> Exception | None:
        """What the stock Replayer says of it."""
        self._tap, self.logged, self._result = tap, tap.logged, Future()
        self._loop.call_soon_threadsafe(self._histories.put_nowait, history)
        failure = self._wait(self._result)
        if self.broken and failure:
            raise ReplayWorkerError(f"the Replayer stopped: {without_data(failure)}")
        # An older core takes no further history once nondeterminism has failed a workflow.
        self.broken = isinstance(failure, NondeterminismError) and isinstance(failure, self._failure_types())
        return failure

    def call(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        """A codec may be tied to the loop on which it was first used."""
        return self._wait(asyncio.run_coroutine_threadsafe(coroutine, self._loop))

    def close(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._histories.put_nowait, None)
        if not self.broken:
            self._thread.join(STALL_S)

    def _failure_types(self) -> tuple[type[BaseException], ...]:
        declared = (definition(cls).failure_exception_types for cls in self.config["workflows"])
        return (*self.config["workflow_failure_exception_types"], *chain.from_iterable(declared))

    def _wait(self, future: Future[_T]) -> _T:
        progress = None
        was_broken, self.broken = self.broken, True  # It stays so if the user interrupts.
        while progress != self._activations.count:
            progress = self._activations.count
            with suppress(TimeoutError):
                future.exception(STALL_S)
                self.broken = was_broken or self._loop.is_closed()
                return future.result()
        raise ReplayWorkerError(
            f"the replay made no progress for {STALL_S:g} s. Either the history is damaged, or the "
            "workflow, a query or the codec never returns or never lets itself be cancelled."
        )

    def _run(self, settings: Mapping[str, Any]) -> None:
        failure = None
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve(settings))
        except Exception as error:
            failure = error
        self._activations.shutdown()
        if not self._result.done():
            self._result.set_result(failure or RuntimeError("it was shut down"))

    async def _serve(self, settings: Mapping[str, Any]) -> None:
        replayer = Replayer(**settings, runtime=_quiet_runtime())
        # A plugin may replace or inspect the runner, so the tap goes on after the last one.
        self.config = config = vars(replayer)["_config"]
        for name in ("workflow_runner", "unsandboxed_workflow_runner"):
            config[name] = _TappedRunner(config[name], self._create_instance)
        config["data_converter"] = read_only(config["data_converter"])
        config["workflow_task_executor"] = self._activations
        config["disable_safe_workflow_eviction"] = False

        async def histories() -> AsyncIterator[WorkflowHistory]:
            while history := await self._histories.get():
                yield history

        async with replayer.workflow_replay_iterator(histories()) as results:
            self._result.set_result(None)
            async for result in results:
                self._result.set_result(result.replay_failure)

    def _create_instance(self, runner: WorkflowRunner, details: WorkflowInstanceDetails) -> WorkflowInstance:
        assert self._tap
        return self._tap.instance_for(runner, details, self._activations.observed)


def causes(error: BaseException | None) -> list[BaseException]:
    found: list[BaseException] = []
    while error is not None and not any(error is seen for seen in found):
        found.append(error)
        error = error.__cause__
    return found


def location_of(error: BaseException) -> str | None:
    return next(filter(None, map(raised_at, causes(error))), None)


def describe_chain(error: BaseException) -> str:
    return Shown(", from ".join(map(describe_exception, causes(error))), type(error).__name__)


def core_sentence(message: str) -> str:
    """The core's sentence, without the dumps of the failure around it and the event at its end."""
    said = re.search(r'message: "((?:[^"\\]|\\.)*)"', message)
    sentence = (said[1] if said else message).rpartition("Nondeterminism error: ")[2]
    return re.sub(r"(?:this event: |event )?HistoryEvent(?:\(| \{ event_)id: (\d+).*", r"event \1", sentence)
