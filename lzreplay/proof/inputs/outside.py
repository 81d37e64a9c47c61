"""Notice the files, sockets, programs and threads that the subject uses. These cannot be varied."""

import importlib
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any

from lzreplay.patches import listen_for, set_for_now, stand_in
from lzreplay.proof.callers import Caller
from lzreplay.proof.inputs.guard import EVENTS, Guard
from lzreplay.proof.inputs.ledger import FILE_EVENTS, Ledger
from lzreplay.proof.reads import COMPILED, OUTPUT, Reader
from lzreplay.text import redact
from lzreplay.user_code import is_user_file

_CAUSES = {
    "open": "filesystem",
    "sqlite3.connect": "filesystem",
    "socket.connect": "network",
    "socket.getaddrinfo": "network",
    "socket.gethostbyname": "network",
    "socket.sendto": "network",
    "subprocess.Popen": "process",
    "os.system": "process",
    "os.posix_spawn": "process",
    "os.fork": "process",
    "ctypes.dlopen": COMPILED,
}
_SHADOWS = "lzreplay.proof.inputs.shadows"
_STAND_INS = ("lzreplay.interception", "lzreplay.patches", _SHADOWS)
_ON_PATHS = ("pathlib", "genericpath", "posixpath", "ntpath")


def install(stack: ExitStack, reader: Reader, guard: Guard, ledger: Ledger) -> None:
    def look_at(frame: FrameType, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        caller = reader.subject(frame)
        if args and caller and caller.frame and _is_asked_by(caller.frame, frame):
            # A module asks where it lies, and a folder is made if it is missing. Neither is an input.
            is_plain = os.path.isdir(args[0]) or str(args[0]) == caller.frame.f_code.co_filename
            if not is_plain and kwargs.get("follow_symlinks", True):
                note_file(reader, caller, args[0])
        return real(*args, **kwargs)

    def start_noted(thread: threading.Thread) -> None:
        if (caller := reader.subject(sys._getframe(1))) and caller.frame and caller.via != "import":
            reader.note("concurrency", caller)
        start(thread)

    def spawn(frame: FrameType, real: Callable[..., Any], command: Any, /, *args: Any) -> Any:
        guard.hear("os.system", (command[0],), frame)
        if (caller := reader.subject(frame)) and caller.frame:
            reader.note("process", caller)
        return real(command, *args)

    # None of these raises an audit event in every version of Python.
    start = threading.Thread.start
    set_for_now(stack, threading.Thread, "start", start_noted)
    if sys.platform != "win32":
        # `multiprocessing` starts its processes with this.
        stand_in(stack, (), importlib.import_module("_posixsubprocess"), {"fork_exec": spawn})
    # `exists` and `getmtime` come down to these.
    stand_in(stack, reader.code.modules().values(), os, {"stat": look_at, "access": look_at})
    listen_for(stack, EVENTS.union(_CAUSES), partial(_hear, reader, guard, ledger))


def _hear(
    reader: Reader,
    guard: Guard,
    ledger: Ledger,
    event: str,
    arguments: tuple[Any, ...],
    frame: FrameType | None,
) -> None:
    if event in FILE_EVENTS and ledger.is_idle:
        return
    if frame and frame.f_globals.get("__name__") == _SHADOWS:
        frame = _past_our_stand_ins(frame)
    given = (ledger.as_given(arguments[0]), *arguments[1:]) if event in FILE_EVENTS else arguments
    if event in EVENTS:
        guard.hear(event, given, _past_our_stand_ins(frame))
    if event in FILE_EVENTS:
        ledger.hear(event, arguments, frame)
    elif event == "subprocess.Popen":
        ledger.hear_of_a_program(arguments[1], arguments[2], frame)
    elif event == "os.system":
        ledger.hear_of_a_program(arguments[0], None, frame)
    if not (cause := _CAUSES.get(event)):
        return
    caller = reader.subject(frame)
    if not caller or not caller.frame or caller.via == "import":
        return
    if cause == "filesystem":
        note_file(
            reader, caller, given[0], OUTPUT if event == "open" and arguments[2] & os.O_WRONLY else cause
        )
    else:
        reader.note(cause, caller, "ctypes" if cause == COMPILED else None)


def _past_our_stand_ins(frame: FrameType | None) -> FrameType | None:
    while frame and str(frame.f_globals.get("__name__")).startswith(_STAND_INS):
        frame = frame.f_back
    return frame


def _is_asked_by(user: FrameType, frame: FrameType | None) -> bool:
    """Whether only functions on paths lie between the two. The rest of the library asks for itself."""
    while frame and frame is not user and str(frame.f_globals.get("__name__")).startswith(_ON_PATHS):
        frame = frame.f_back
    return frame is user


def note_file(reader: Reader, caller: Caller, path: object, cause: str = "filesystem") -> bool:
    """Whether it is one of the user's files, as opposed to a library's or a descriptor."""
    if not isinstance(path, str | bytes | os.PathLike) or path == ":memory:":
        return False
    name = redact(os.fsdecode(path))
    if os.path.isabs(name) and not is_user_file(os.path.join(name, "")):
        return False
    reader.note(cause, caller, name)
    return True
