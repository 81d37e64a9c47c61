"""Make `'now'` and `CURRENT_TIMESTAMP` in the subject's SQLite databases follow the subject's clock."""

import sqlite3
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from types import FrameType
from typing import Any

from lzreplay.patches import set_for_now, stand_in
from lzreplay.proof.inputs.outside import note_file
from lzreplay.proof.reads import Reader

# Each function, and where among its arguments a time may stand. It is now if left out.
_TIME_AT = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1}
_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}


def install(stack: ExitStack, reader: Reader, now_ns: Callable[[FrameType], int]) -> None:
    def connect(
        frame: FrameType, real: Callable[..., Any], /, database: Any, *more: Any, **named: Any
    ) -> Any:
        if (caller := reader.subject(frame)) and caller.frame:
            note_file(reader, caller, database)
        connection = real(database, *more, **named)
        for name, function in ({name: name for name in _TIME_AT} | _KEYWORDS).items():
            connection.create_function(name, -1, partial(evaluate, function), deterministic=True)
        return connection

    def evaluate(function: str, *given: object) -> Any:
        arguments, at = list(given), _TIME_AT[function]
        if len(arguments) == at or (len(arguments) > at and str(arguments[at]).lower() == "now"):
            now = datetime.fromtimestamp(now_ns(sys._getframe(1)) / 1e9, UTC)
            arguments[at : at + 1] = [now.isoformat(timespec="milliseconds").removesuffix("+00:00")]
        places = ", ".join("?" * len(arguments))
        with closing(sqlite3.Connection(":memory:")) as plain:
            return plain.execute(f"SELECT {function}({places})", arguments).fetchone()[0]

    stand_in(stack, reader.code.modules().values(), sqlite3, {"connect": connect})
    # SQLAlchemy connects through this name.
    set_for_now(stack, sqlite3.dbapi2, "connect", sqlite3.connect)
