"""A subject that removes, renames or overwrites a SQLite file does that to its private copy."""

import _io
import io
import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import TYPE_CHECKING, Any

from lzreplay._interception.in_place import redirect
from lzreplay.errors import ReplaySubjectError

if TYPE_CHECKING:
    from lzreplay._databases.sqlite_database import Database
    from lzreplay._databases.watch import Watch

# The start of the name of each folder of scratch files.
FOLDER = "lzreplay-scratch-"
_HEADER = b"SQLite format 3\0"
_COMPANION = re.compile(r"(-wal|-shm|-journal)?\Z")


class FileCalls:
    def __init__(self, watch_over_caller: Callable[[], "Watch | None"]) -> None:
        self._watch_over_caller = watch_over_caller
        # Files that were no database when the subject first wrote to them.
        self._its_own: set[str] = set()

    def install(self, stack: ExitStack) -> None:
        # In place, since a reference that was taken earlier would reach the real file.
        system = sys.modules[os.name]
        for function in (system.remove, system.unlink):
            redirect(stack, function, self._remove)
        for function in (system.rename, system.replace):
            redirect(stack, function, self._rename)
        redirect(stack, system.truncate, self._truncate)
        redirect(stack, _io.open, self._open)

    def _copy_of(self, path: Any, dir_fd: int | None = None, *, always: bool = False) -> "Copy | None":
        """The database that a path belongs to, and the path of its copy."""
        if not isinstance(path, str | bytes | os.PathLike) or FOLDER in (name := os.fsdecode(path)):
            return None
        if not (watch := self._watch_over_caller()):
            return None
        whole = os.path.realpath(name if dir_fd is None else os.path.join(f"/proc/self/fd/{dir_fd}", name))
        name = _COMPANION.sub("", whole, count=1)
        is_known = watch.is_used and name in watch.scratch.sqlite.files
        is_real = name not in self._its_own and _is_sqlite(name)
        if dir_fd is not None and is_real:
            raise ReplaySubjectError(
                f"the subject tried to remove the database {name} with its folder. Remove the file alone, "
                "and only a private copy goes."
            )
        if dir_fd is not None or not (is_known or is_real or always):
            return None
        database = watch.scratch.sqlite.file(name)
        if database.original:
            # The real file is there, even if this stream starts without it.
            io.FileIO(database.path, "a").close()
        return None if database.is_given else (database, database.path + whole.removeprefix(name))

    def _remove(self, _: object, real: Callable[..., Any], /, path: Any, **named: Any) -> None:
        if not (found := self._copy_of(path, named.get("dir_fd"))):
            real(path, **named)
        elif found[1] == found[0].path:
            os.lstat(found[1])
            found[0].discard()

    def _truncate(self, _: object, real: Callable[..., Any], /, path: Any, length: int) -> None:
        real(self._overwritten(path), length)

    def _rename(self, _: object, real: Callable[..., Any], /, src: Any, dst: Any, **named: Any) -> Any:
        source = self._copy_of(src, named.get("src_dir_fd"))
        if not source and not self._copy_of(dst, named.get("dst_dir_fd")):
            return real(src, dst, **named)
        import shutil

        self._copy_of(dst, always=True)
        shutil.copyfile(source[1] if source else src, self._overwritten(dst))
        return os.remove(src)

    def _open(self, _: object, real: Callable[..., Any], /, file: Any, *args: Any, **named: Any) -> Any:
        mode = args[0] if args else named.get("mode", "r")
        if isinstance(mode, str) and ("w" in mode or "+" in mode):
            file = self._overwritten(file)
        return real(file, *args, **named)

    def _overwritten(self, path: Any) -> Any:
        if not (found := self._copy_of(path)):
            if isinstance(path, str | os.PathLike) and self._watch_over_caller():
                self._its_own.add(os.path.realpath(path))
            return path
        if found[1] == found[0].path:
            found[0].mark_replaced()
        return found[1]


Copy = tuple["Database", str]


def is_our_own_opening(frame: FrameType | None) -> bool:
    """Whether this frame opens a database's file for us, as against passing on the subject's call."""
    if not frame or frame.f_code is FileCalls._open.__code__:
        return False
    return str(frame.f_globals.get("__name__")).startswith(f"{__package__}.")


def _is_sqlite(name: str) -> bool:
    try:
        # A pipe must not be opened.
        if not os.lstat(name).st_size:
            return False
        with io.FileIO(name) as file:
            return file.read(len(_HEADER)) == _HEADER
    except OSError:
        return False
