"""Call an async subject from the synchronous replay loop."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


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
            self._thread = ThreadPoolExecutor(1)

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
