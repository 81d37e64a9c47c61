"""Call an async subject from the synchronous replay loop."""

import asyncio
import contextvars
import inspect
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from lzreplay._replay.threads import claim_this_thread


class Awaiter:
    """An event loop that lasts for one stream, so that the subject's tasks live between its events."""

    def __init__(self, new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop) -> None:
        self._runner = asyncio.Runner(loop_factory=new_loop)
        self._context = contextvars.copy_context()
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            self._thread = None
        else:
            # A thread runs one loop at a time, and this one has the caller's.
            self._thread = ThreadPoolExecutor(1, initializer=claim_this_thread)

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call `function` on the loop, and await its result if that is awaitable."""

        async def resolve() -> Any:
            result = function(*arguments)
            return await result if inspect.isawaitable(result) else result

        return self._on_loop_thread(lambda: self._runner.run(resolve(), context=self._context))

    def loop(self) -> asyncio.AbstractEventLoop:
        loop: asyncio.AbstractEventLoop = self._on_loop_thread(self._runner.get_loop)
        return loop

    def close(self) -> None:
        self._on_loop_thread(self._runner.close)
        if self._thread:
            self._thread.shutdown()

    def _on_loop_thread(self, function: Callable[[], Any]) -> Any:
        return self._thread.submit(function).result() if self._thread else function()


@dataclass
class _Call:
    function: Callable[..., Any]
    arguments: tuple[object, ...]
    ended: asyncio.Future[None]
    result: Any = None
    error: BaseException | None = None


class OneTaskAwaiter(Awaiter):
    """Makes every call in one task, as a program would. Task groups and cancel scopes belong to a task.

    If that task is cancelled, as by a group whose child has raised, `call` raises `CancelledError`.
    """

    def __init__(self, new_loop: Callable[[], asyncio.AbstractEventLoop]) -> None:
        super().__init__(new_loop)
        self.task: asyncio.Task[None] | None = None
        self._calls: deque[_Call] = deque()
        self._current: _Call | None = None
        self._wake: asyncio.Future[None] | None = None
        self._cancelled: BaseException | None = None
        self._closing = False

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        call = self._on_loop_thread(lambda: self._run(function, arguments))
        cancelled, self._cancelled = self._cancelled, None
        if call.error is not None:
            raise call.error
        if cancelled:
            raise cancelled
        return call.result

    def close(self) -> None:
        self._closing = True
        super().close()

    def _run(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> _Call:
        loop = self._runner.get_loop()
        self._calls.append(call := _Call(function, arguments, loop.create_future()))
        if self.task is None or self.task.done():
            self.task = loop.create_task(self._serve(), context=self._context)
        elif self._wake and not self._wake.done():
            self._wake.set_result(None)
        try:
            loop.run_until_complete(call.ended)
        except BaseException:
            # An interrupt has stopped the loop. This call must not hold up the one that cleans up.
            self._calls.clear()
            if self._current is call:
                self.task.cancel()
            raise
        return call

    async def _serve(self) -> None:
        while not self._closing:
            if self._calls:
                await self._make(self._calls.popleft())
                continue
            self._wake = asyncio.get_running_loop().create_future()
            try:
                await self._wake
            except asyncio.CancelledError as cancelled:
                self._cancelled = cancelled

    async def _make(self, call: _Call) -> None:
        self._current = call
        try:
            result = call.function(*call.arguments)
            call.result = await result if inspect.isawaitable(result) else result
        except BaseException as error:
            call.error = error
        self._current = None
        call.ended.set_result(None)
