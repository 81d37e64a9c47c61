"""`select.select` and `select.poll` for simulated sockets.

HTTP clients ask them whether an idle connection is still good. The real ones would call every
simulated descriptor bad, and so no connection would ever be used twice.
"""

import select
from collections.abc import Callable, Iterable
from typing import Any

from lzreplay.sim.refusals import RefusingLoop
from lzreplay.sim.streams.kernel import Kernel
from lzreplay.sim.streams.sockets import block_until

_REAL_POLL = getattr(select, "poll", None)


def descriptor_of(file: Any) -> int:
    return file if isinstance(file, int) else int(file.fileno())


def select_sockets(
    loop: RefusingLoop,
    kernel: Kernel,
    readers: Iterable[Any],
    writers: Iterable[Any],
    others: Iterable[Any],
    timeout_s: float | None = None,
) -> Any:
    """NotImplemented if none of the files is simulated."""
    readers, writers = list(readers), list(writers)
    if not _are_simulated(loop, kernel, [*readers, *writers, *others]):
        return NotImplemented

    def ready() -> tuple[list[Any], list[Any], list[Any]]:
        return (
            [file for file in readers if _is_ready(kernel, file, reading=True)],
            [file for file in writers if _is_ready(kernel, file, reading=False)],
            [],
        )

    _wait(loop, lambda: any(ready()), timeout_s)
    return ready()


class Poll:
    def __init__(self, loop: RefusingLoop, kernel: Kernel) -> None:
        self._loop, self._kernel = loop, kernel
        self._watched: dict[int, int] = {}

    def register(self, file: Any, events: int | None = None, /) -> None:
        self._watched[descriptor_of(file)] = select.POLLIN | select.POLLOUT if events is None else events

    modify = register

    def unregister(self, file: Any, /) -> None:
        del self._watched[descriptor_of(file)]

    def poll(self, timeout_ms: float | None = None, /) -> list[tuple[int, int]]:
        if not _are_simulated(self._loop, self._kernel, list(self._watched)):
            assert _REAL_POLL is not None
            real = _REAL_POLL()
            for descriptor, events in self._watched.items():
                real.register(descriptor, events)
            return list(real.poll(timeout_ms))
        timeout_s = None if timeout_ms is None or timeout_ms < 0 else timeout_ms / 1000
        _wait(self._loop, lambda: bool(self._ready()), timeout_s)
        return self._ready()

    def _ready(self) -> list[tuple[int, int]]:
        ready = []
        for descriptor, wanted in self._watched.items():
            readable = select.POLLIN if _is_ready(self._kernel, descriptor, reading=True) else 0
            writable = select.POLLOUT if _is_ready(self._kernel, descriptor, reading=False) else 0
            if events := wanted & (readable | writable):
                ready.append((descriptor, events))
        return ready


def _are_simulated(loop: RefusingLoop, kernel: Kernel, files: list[Any]) -> bool:
    simulated = [kernel.has_issued(descriptor_of(file)) for file in files]
    if any(simulated) and not all(simulated):
        loop.refuse_real("waiting for a real socket, pipe or file")
    return any(simulated)


def _is_ready(kernel: Kernel, file: Any, *, reading: bool) -> bool:
    """A closed socket is ready, so that its user tries it and gets the error."""
    tcp = kernel.open.get(descriptor_of(file))
    return tcp is None or (tcp.is_readable() if reading else tcp.is_writable())


def _wait(loop: RefusingLoop, is_ready: Callable[[], bool], timeout_s: float | None) -> None:
    if timeout_s != 0 and not is_ready():
        block_until(loop, is_ready, timeout_s)
