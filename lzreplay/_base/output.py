"""Standard streams that outlive their reader."""

import io
import os
from contextlib import suppress
from typing import Any, TextIO


class _Forgiving(io.FileIO):
    """Drops what cannot be written. A reader that left, as `head` does, must not change a verdict."""

    _failed = False

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if not self._failed and not isinstance(error, BrokenPipeError):
                with suppress(OSError):
                    os.write(2, f"lzreplay: cannot write its output: {error.strerror}\n".encode())
            self._failed = True
            return len(content)


def forgiving(stream: TextIO, descriptor: int | None = None) -> TextIO:
    """A stream like `stream`, on its descriptor unless given another, whose writes never fail."""
    raw = _Forgiving(stream.fileno() if descriptor is None else descriptor, "w", closefd=False)
    return io.TextIOWrapper(
        io.BufferedWriter(raw), encoding=stream.encoding, errors="backslashreplace", line_buffering=True
    )
