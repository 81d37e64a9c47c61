"""Notice the files, sockets, programs and threads that the subject uses. These cannot be varied."""

import os
import sys
from contextlib import ExitStack
from functools import cache
from typing import Any

from lzreplay.loading import is_user_file
from lzreplay.proof.callers import Caller
from lzreplay.proof.reads import OUTPUT, Reader
from lzreplay.text import redact

_CAUSES = {
    "open": "filesystem",
    "sqlite3.connect": "filesystem",
    "socket.connect": "network",
    "socket.getaddrinfo": "network",
    "socket.gethostbyname": "network",
    "socket.sendto": "network",
    "subprocess.Popen": "process",
    "os.system": "process",
    "_thread.start_new_thread": "concurrency",
    "_thread.start_joinable_thread": "concurrency",
}
_listeners: list[Reader] = []


def install(stack: ExitStack, reader: Reader) -> None:
    _add_hook()
    _listeners.append(reader)
    stack.callback(_listeners.remove, reader)


@cache
def _add_hook() -> None:
    # An audit hook cannot be removed, so there is one, which is idle while nobody listens.
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _CAUSES or not _listeners:
        return
    reader, cause = _listeners[-1], _CAUSES[event]
    caller = reader.subject(sys._getframe().f_back)
    if not caller or not caller.frame or caller.via == "import":
        return
    if cause == "filesystem":
        note_file(
            reader, caller, arguments[0], OUTPUT if event == "open" and arguments[2] & os.O_WRONLY else cause
        )
    else:
        reader.note(cause, caller)


def note_file(reader: Reader, caller: Caller, path: object, cause: str = "filesystem") -> bool:
    """Whether it is one of the user's files, as opposed to a library's or a descriptor."""
    if not isinstance(path, str | bytes | os.PathLike) or path == ":memory:":
        return False
    name = redact(os.fsdecode(path))
    if os.path.isabs(name) and not is_user_file(name):
        return False
    reader.note(cause, caller, name)
    return True
