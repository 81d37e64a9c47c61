"""Vary what differs between machines: the time zone, the host name, folders' order and objects' addresses.

What else the subject asks about the machine is only listed.
"""

import locale
import os
import platform
import random
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from operator import attrgetter, itemgetter
from types import FrameType
from typing import Any

from lzreplay._base.user_code import is_user_frame
from lzreplay._proof.inputs.patching import Entries, patch_functions
from lzreplay._proof.reads import Reader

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
# POSIX rules, which need no zone files: the two ends of the map, odd minutes, and summer time.
_ZONES = [
    ("UTC+14", "LZA-14"),
    ("UTC-11:30", "LZB+11:30"),
    ("UTC-5 with summer time", "LZC+5LZD,M3.2.0,M11.1.0"),
    ("UTC+5:45", "LZE-5:45"),
    ("UTC", "UTC0"),
]
_SIZES = range(16, 513, 16)
_BLOCKS_OF_A_SIZE = 256
# Stirring is done often, so it takes fewer blocks, of the sizes that most instances have.
_STIRRED_SIZES = [size for size in range(48, 257, 16) for _ in range(24 if size <= 96 else 6)]
_EMPTY_BYTES = b"".__sizeof__()


def describe_zone(level: int) -> str:
    return f"in the time zone {_ZONES[(level - 1) % len(_ZONES)][0]}"


def vary_zone(stack: ExitStack, level: int) -> None:
    if level:
        stack.callback(_move_to, os.environ.get("TZ"))
        _move_to(_ZONES[(level - 1) % len(_ZONES)][1])


def vary_host(stack: ExitStack, reader: Reader) -> None:
    def name(frame: FrameType, real: Callable[[], str]) -> str:
        caller = reader.user(frame)
        level = reader.level("host", caller) if caller and caller.via == "nothing" else 0
        return HOST_NAMES[level % len(HOST_NAMES)] if level else real()

    def listed(what: str, frame: FrameType, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        is_asked = is_user_frame(frame) or str(frame.f_globals.get("__name__")).startswith(
            _ASKING_FOR_THE_USER
        )
        if is_asked and (caller := reader.user(frame)) and caller.via != "library":
            reader.note("machine", caller, what)
        return real(*args, **kwargs)

    patch_functions(stack, socket, "gethostname", name)
    patch_functions(stack, platform, "node", name)
    for module, functions, what in _NOT_VARIED:
        patch_functions(stack, module, functions, partial(listed, what))


def vary_listings(stack: ExitStack, reader: Reader) -> None:
    """The control lists a folder sorted, and other runs list it as another file system might."""

    def reordered(frame: FrameType, path: object, entries: list[Any]) -> list[Any]:
        if not (caller := reader.user(frame)) or not reader.note_file(caller, path or "."):
            return entries
        level = reader.level("listing", caller)
        turn = level // 2 % max(1, len(entries))
        return (entries[turn:] + entries[:turn])[:: -1 if level % 2 else 1]

    def listdir(frame: FrameType, real: Callable[..., Any], path: object = None) -> list[Any]:
        return reordered(frame, path, sorted(real(path)))

    def scandir(frame: FrameType, real: Callable[..., Any], path: object = None) -> Entries:
        return Entries(reordered(frame, path, sorted(real(path), key=attrgetter("name"))))

    patch_functions(stack, os, "listdir", listdir)
    patch_functions(stack, os, "scandir", scandir)


def scatter(level: int) -> list[object]:
    """Leave holes of every small size, in shuffled order. They last as long as the result is held.

    The system's own randomisation moves whole pages, and so leaves the order of a set of objects alone.
    """
    if not level:
        return []
    blocks: list[object] = [object() for _ in range(_BLOCKS_OF_A_SIZE)]
    blocks += [float(number) for number in range(_BLOCKS_OF_A_SIZE)]
    for size in _SIZES:
        blocks += [bytes(max(2, size - _EMPTY_BYTES)) for _ in range(_BLOCKS_OF_A_SIZE)]
    random.Random(level).shuffle(blocks)
    del blocks[len(blocks) // 2 :]
    return blocks


class Stirring:
    """Shuffles the free blocks again for each stream and each new name of event, since holes fill up."""

    def __init__(self, level: int) -> None:
        self._lengths = [size - _EMPTY_BYTES for size in _STIRRED_SIZES]
        places = range(len(self._lengths))
        self._shuffled = itemgetter(*random.Random(level).sample(places, len(places)))
        self._stream: str | None = None
        self._events: set[str | None] = set()

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        if stream != self._stream or event not in self._events:
            self._stream = stream
            self._events.add(event)
            # The allocator hands blocks out again in the reverse of the order in which they were freed.
            self._shuffled(list(map(bytes, self._lengths)))

    def leave(self, holder: object) -> None:
        pass


def _move_to(zone: str | None) -> None:
    if zone is None:
        os.environ.pop("TZ", None)
    else:
        os.environ["TZ"] = zone
    time.tzset()
