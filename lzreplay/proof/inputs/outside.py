"""Notice the files, sockets, programs and threads that the subject uses. These cannot be varied."""

import os
import sys
from contextlib import ExitStack
from functools import cache
from typing import Any

from lzreplay.loading import is_user_file
from lzreplay.proof.reads import OUTPUT, Reader
from lzreplay.text import redact

_CAUSES = {
    "open": "filesystem",
    "os.listdir": "filesystem",
    "os.scandir": "filesystem",
    "sqlite3.connect": "filesystem",
    "socket.connect": "network",
    "socket.getaddrinfo": "network",
    "socket.gethostbyname": "network",
    "socket.sendto": "network",
    "subprocess.Popen": "process",
    "os.system": "process",
    "socket.gethostname": "process",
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
    reader, cause, name = _listeners[-1], _CAUSES[event], None
    caller = reader.subject(sys._getframe().f_back)
    if not caller or not caller.frame or caller.via == "import":
        return
    if cause == "filesystem":
        if not isinstance(arguments[0], str | bytes | os.PathLike) or arguments[0] == ":memory:":
            return
        name = redact(os.fsdecode(arguments[0]))
        if os.path.isabs(name) and not is_user_file(name):
            return
        if event == "open" and arguments[2] & os.O_WRONLY:
            cause = OUTPUT
    reader.note(cause, caller, name)
