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

from lzreplay._base import patches
from lzreplay._base.patches import listen_for, patch_calls, set_for_now
from lzreplay._base.user_code import is_engine_module
from lzreplay._databases.file_calls import FOLDER, is_our_own_opening
from lzreplay._interception import in_place
from lzreplay._proof.inputs.file_rights import FILE_EVENTS, Ledger
from lzreplay._proof.inputs.guard import EVENTS, Guard
from lzreplay._proof.inputs.patching import patch_functions
from lzreplay._proof.reads import COMPILED, OUTPUT, Reader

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
_ON_PATHS = ("pathlib", "genericpath", "posixpath", "ntpath")


def watch_outside(stack: ExitStack, reader: Reader, guard: Guard, ledger: Ledger) -> None:
    def look_at(frame: FrameType, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        caller = reader.subject(frame)
        if args and caller and caller.frame and _is_asked_by(caller.frame, frame):
            # A module asks where it lies, and a folder is made if it is missing. Neither is an input.
            is_plain = os.path.isdir(args[0]) or str(args[0]) == caller.frame.f_code.co_filename
            if not is_plain and kwargs.get("follow_symlinks", True):
                reader.note_file(caller, args[0])
        return real(*args, **kwargs)

    def start_noted(thread: threading.Thread) -> None:
        reader.note_at("concurrency", sys._getframe(1))
        start(thread)

    def spawn(frame: FrameType, real: Callable[..., Any], command: Any, /, *args: Any) -> Any:
        guard.hear("os.system", (command[0],), frame)
        reader.note_at("process", frame)
        return real(command, *args)

    # None of these raises an audit event in every version of Python.
    start = threading.Thread.start
    set_for_now(stack, threading.Thread, "start", start_noted)
    if sys.platform != "win32":
        # `multiprocessing` starts its processes with this.
        patch_calls(stack, (), importlib.import_module("_posixsubprocess"), {"fork_exec": spawn})
    # `exists` and `getmtime` come down to these.
    patch_functions(stack, os, "stat access", look_at)
    listen_for(stack, EVENTS.union(_CAUSES), partial(_hear, reader, guard, ledger))


def _hear(
    reader: Reader, guard: Guard, ledger: Ledger, event: str, arguments: Any, frame: FrameType | None
) -> None:
    if event in FILE_EVENTS and (ledger.is_idle or FOLDER in str(arguments[0])):
        return
    # The copying of a database is ours. Only the subject's connecting to it counts.
    if event == "open" and is_our_own_opening(frame):
        return
    frame = _past_patches(frame)
    given = (ledger.as_given(arguments[0]), *arguments[1:]) if event in FILE_EVENTS else arguments
    if event in EVENTS:
        guard.hear(event, given, frame)
    if event in FILE_EVENTS:
        ledger.hear(event, arguments, frame)
    elif event == "subprocess.Popen":
        ledger.hear_of_a_program(arguments[1], arguments[2], frame)
    elif event == "os.system":
        ledger.hear_of_a_program(arguments[0], None, frame)
    if not (cause := _CAUSES.get(event)) or not (caller := reader.user(frame)):
        return
    if cause == "filesystem":
        reader.note_file(
            caller, given[0], OUTPUT if event == "open" and arguments[2] & os.O_WRONLY else cause
        )
    else:
        reader.note(cause, caller, "ctypes" if cause == COMPILED else None)


def _past_patches(frame: FrameType | None) -> FrameType | None:
    """The frame that called a patched function, where the event comes from within the patch."""
    outer = frame
    while outer and is_engine_module(module := outer.f_globals.get("__name__")):
        outer = outer.f_back
        if module in (patches.__name__, in_place.__name__):
            frame = outer
    return frame


def _is_asked_by(user: FrameType, frame: FrameType | None) -> bool:
    """Whether only functions on paths lie between the two. The rest of the library asks for itself."""
    while frame and frame is not user and str(frame.f_globals.get("__name__")).startswith(_ON_PATHS):
        frame = frame.f_back
    return frame is user
