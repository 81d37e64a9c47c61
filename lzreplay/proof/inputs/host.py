"""Give the subject another host name, and list what else it asks about the machine."""

import locale
import os
import platform
import socket
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any

from lzreplay.patches import stand_in
from lzreplay.proof.reads import Reader

# Both resolve without a name server, in case the subject looks its own name up.
_NAMES = ("127.0.0.1", "localhost")
_NOT_VARIED = [
    (os, "getcwd", "the working directory"),
    (os, "cpu_count", "the number of cores"),
    (locale, "getlocale", "the locale"),
    (locale, "setlocale", "the locale"),
]


def install(stack: ExitStack, reader: Reader) -> None:
    def name(frame: FrameType, real: Callable[[], str]) -> str:
        caller = reader.subject(frame)
        if caller and caller.frame and caller.via == "nothing":
            level = reader.conditions.level_for("host", reader.note("host", caller).key)
            return _NAMES[level % len(_NAMES)] if level else real()
        return real()

    def listed(what: str, frame: FrameType, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # The rest of the standard library asks on its own account.
        is_asked = reader.code.owns(frame) or str(frame.f_globals.get("__name__")).startswith("pathlib")
        if is_asked and (caller := reader.subject(frame)) and caller.frame and caller.via != "import":
            reader.note("machine", caller, what)
        return real(*args, **kwargs)

    stand_in(stack, reader.code.modules().values(), socket, {"gethostname": name})
    stand_in(stack, reader.code.modules().values(), platform, {"node": name})
    for module, function, what in _NOT_VARIED:
        stand_in(stack, reader.code.modules().values(), module, {function: partial(listed, what)})
