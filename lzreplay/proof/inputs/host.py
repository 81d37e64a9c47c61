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
HOST_NAMES = ("127.0.0.1", "localhost")
_NOT_VARIED = [
    (os, "getcwd getcwdb", "the working directory"),
    (os, "cpu_count process_cpu_count sched_getaffinity", "the number of cores"),
    (os, "getlogin getuid geteuid getgid", "the user"),
    (os, "uname", "the system"),
    (platform, "system machine platform release processor python_version", "the system"),
    (socket, "getfqdn", "the machine's address"),
    (locale, "getlocale setlocale getdefaultlocale getpreferredencoding getencoding", "the locale"),
]
# The rest of the standard library asks on its own account.
_ASKING_FOR_THE_USER = ("pathlib", "posixpath", "ntpath", "multiprocessing.context", "getpass")


def install(stack: ExitStack, reader: Reader) -> None:
    def name(frame: FrameType, real: Callable[[], str]) -> str:
        caller = reader.subject(frame)
        if caller and caller.frame and caller.via == "nothing":
            level = reader.conditions.level_for("host", reader.note("host", caller).key)
            return HOST_NAMES[level % len(HOST_NAMES)] if level else real()
        return real()

    def listed(what: str, frame: FrameType, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        is_asked = reader.code.owns(frame) or str(frame.f_globals.get("__name__")).startswith(
            _ASKING_FOR_THE_USER
        )
        if (
            is_asked
            and (caller := reader.subject(frame))
            and caller.frame
            and caller.via in ("nothing", "stdlib")
        ):
            reader.note("machine", caller, what)
        return real(*args, **kwargs)

    stand_in(stack, reader.code.modules().values(), socket, {"gethostname": name})
    stand_in(stack, reader.code.modules().values(), platform, {"node": name})
    for module, functions, what in _NOT_VARIED:
        handlers = {one: partial(listed, what) for one in functions.split() if hasattr(module, one)}
        stand_in(stack, reader.code.modules().values(), module, handlers)
