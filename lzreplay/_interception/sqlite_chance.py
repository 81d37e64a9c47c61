"""`random()` and `randomblob()` in SQLite, which has a generator of its own."""

import _sqlite3
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

from lzreplay._interception.chance import Dealer
from lzreplay._interception.in_place import redirect


def intercept_sqlite_chance(stack: ExitStack, dealer: Dealer) -> None:
    """Make the connections that are opened from now on draw from `dealer`."""

    def connect(frame: FrameType | None, real: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        connection = real(*args, **named)
        connection.create_function("random", 0, number)
        connection.create_function("randomblob", 1, blob)
        return connection

    def draw(size: int, frame: FrameType | None) -> bytes:
        generator = dealer.entropy(frame)
        return generator.randbytes(size) if generator else os.urandom(size)

    def number() -> int:
        return int.from_bytes(draw(8, sys._getframe().f_back), signed=True)

    def blob(size: Any) -> bytes:
        return draw(max(1, int(size or 1)), sys._getframe().f_back)

    redirect(stack, _sqlite3.connect, connect)
