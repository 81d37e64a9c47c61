"""`'now'` and `CURRENT_TIMESTAMP` in SQLite, which reads the clock for itself."""

import _sqlite3
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from types import FrameType
from typing import Any

from lzreplay._interception.clock import WallClock
from lzreplay._interception.in_place import redirect

# Each function, and where among its arguments a time may stand. It is now if left out.
_TIME_AT = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1}
_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}


def intercept_sqlite_clock(stack: ExitStack, wall_ns: WallClock) -> None:
    """Make the connections that are opened from now on follow `wall_ns`."""

    def connect(frame: FrameType | None, real: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        connection = real(*args, **named)
        for name, function in ({name: name for name in _TIME_AT} | _KEYWORDS).items():
            connection.create_function(name, -1, partial(evaluate, function), deterministic=True)
        return connection

    def evaluate(function: str, *given: object) -> Any:
        arguments, at = list(given), _TIME_AT[function]
        if len(arguments) == at or (len(arguments) > at and str(arguments[at]).lower() == "now"):
            now_ns = wall_ns(sys._getframe().f_back)
            now = datetime.fromtimestamp((time.time_ns() if now_ns is None else now_ns) / 1e9, UTC)
            arguments[at : at + 1] = [now.isoformat(timespec="milliseconds").removesuffix("+00:00")]
        places = ", ".join("?" * len(arguments))
        with closing(sqlite3.Connection(":memory:")) as plain:
            return plain.execute(f"SELECT {function}({places})", arguments).fetchone()[0]

    redirect(stack, _sqlite3.connect, connect)
