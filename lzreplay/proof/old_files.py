"""Show the old code the repository's files as the revision has them.

A file that git ignores belongs to no revision, so it is today's, wherever the code looks for it.
"""

import builtins
import io
import os
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from types import FrameType
from typing import Any, Literal

from lzreplay.patches import set_for_now, stand_in
from lzreplay.proof.inputs.listings import Entries, replace_listings
from lzreplay.proof.old_code import OldCode
from lzreplay.proof.reads import Reader


class OldFiles:
    def __init__(self, code: OldCode, reader: Reader) -> None:
        self._code, self._reader = code, reader
        # Paths of the copy. What the code wrote anew is the checkout's from then on, and what it
        # found missing or removed is the copy's, where it can be made again from nothing.
        self._written: set[str] = set()
        self._absent: set[str] = set()

    def install(self, stack: ExitStack) -> None:
        code = self._reader.code
        probes = dict.fromkeys(["stat", "lstat", "access", "readlink"], self._probe)
        stand_in(stack, code.modules().values(), builtins, {"open": self._open})
        set_for_now(stack, io, "open", builtins.open)
        stand_in(stack, code.modules().values(), io, {"open_code": partial(self._use, "path")})
        stand_in(stack, code.modules().values(), sqlite3, {"connect": partial(self._use, "database")})
        set_for_now(stack, sqlite3.dbapi2, "connect", sqlite3.connect)
        stand_in(stack, code.modules().values(), os, probes)
        stand_in(stack, code.modules().values(), os, {"open": self._open_descriptor})
        stand_in(stack, code.modules().values(), os, dict.fromkeys(["remove", "unlink"], self._remove))
        stand_in(stack, code.modules().values(), os, dict.fromkeys(["rename", "replace"], self._rename))
        replace_listings(stack, self._reader, self._listdir, self._scandir)

    def _places(self, frame: FrameType, path: object) -> tuple[str, str] | None:
        """Where a path that the subject gave is in the copy and in the checkout."""
        caller = self._reader.subject(frame)
        if not caller or not caller.frame or not isinstance(path, str | os.PathLike):
            return None
        given = os.fsdecode(path)
        # The code may have moved to the folder of its own file, which is in the copy.
        today = self._code.in_checkout(os.path.abspath(given) if self._code.holds(os.getcwd()) else given)
        copy = self._code.in_copy(today)
        return (copy, today) if copy and copy not in self._written else None

    def _resolve(self, frame: FrameType, path: Any, purpose: Literal["read", "probe", "make"]) -> Any:
        if not (places := self._places(frame, path)):
            return path
        copy, today = places
        if purpose != "probe":
            self._code.served.add(copy)
        # A new folder stays, since the code may be about to make it.
        if purpose == "probe" and os.path.isfile(today) and self._code.was_added(copy):
            self._absent.add(copy)
            os.makedirs(os.path.dirname(copy), exist_ok=True)
        if os.path.lexists(copy) or (copy in self._absent and purpose != "read"):
            return copy
        if purpose == "read" and os.path.isfile(today):
            if self._code.was_added(copy, untracked=False):
                return copy
            self._code.borrowed.add(os.path.relpath(copy, self._code.root))
        return today if today != os.fsdecode(path) and os.path.lexists(today) else path

    def _open(
        self,
        frame: FrameType,
        real: Callable[..., Any],
        /,
        file: Any,
        mode: str = "r",
        *more: Any,
        **named: Any,
    ) -> Any:
        if set(mode) <= set("rbt"):
            file = self._resolve(frame, file, "read")
        elif places := self._places(frame, file):
            if places[0] in self._absent and "w" not in mode:
                file = places[0]
            else:
                self._written.add(places[0])
        return real(file, mode, *more, **named)

    def _open_descriptor(
        self, frame: FrameType, real: Callable[..., int], /, path: Any, flags: int, *more: Any, **named: Any
    ) -> int:
        if named.get("dir_fd") is None and not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
            # A folder may be opened in order to empty it, and its files are then the checkout's.
            resolved = self._resolve(frame, path, "read")
            path = path if os.path.isdir(resolved) else resolved
        return real(path, flags, *more, **named)

    def _remove(self, frame: FrameType, real: Callable[..., None], /, path: Any, **named: Any) -> None:
        places = None if named.get("dir_fd") else self._places(frame, path)
        if places and os.path.lexists(places[0]):
            path = places[0]
            self._absent.add(path)
        real(path, **named)

    def _rename(
        self, frame: FrameType, real: Callable[..., None], /, src: Any, dst: Any, **named: Any
    ) -> None:
        real(src, dst, **named)
        if places := self._places(frame, dst):
            self._written.add(places[0])

    def _use(
        self, keyword: str, frame: FrameType, real: Callable[..., Any], /, *args: Any, **named: Any
    ) -> Any:
        path, *more = args or [named.pop(keyword)]
        return real(self._resolve(frame, path, "make"), *more, **named)

    def _probe(
        self, frame: FrameType, real: Callable[..., Any], /, path: Any, *more: Any, **named: Any
    ) -> Any:
        if named.get("dir_fd") is None:
            path = self._resolve(frame, path, "probe")
        return real(path, *more, **named)

    def _listdir(self, frame: FrameType, real: Callable[..., Any], path: Any = None) -> Any:
        entries = self._entries(frame, path or ".")
        return real(path) if entries is None else [entry.name for entry in entries]

    def _scandir(self, frame: FrameType, real: Callable[..., Any], path: Any = None) -> Any:
        entries = self._entries(frame, path or ".")
        return real(path) if entries is None else Entries(entries)

    def _entries(self, frame: FrameType, path: Any) -> list[os.DirEntry[str]] | None:
        places = self._places(frame, path)
        if not places or not any(map(os.path.isdir, places)):
            return None
        entries: dict[str, os.DirEntry[str]] = {}
        # The folder as it was given comes last, so that entries keep the paths that the code expects.
        for folder in (*places, path):
            with suppress(FileNotFoundError, NotADirectoryError):
                entries |= {entry.name: entry for entry in os.scandir(folder)}
        copies = {name: os.path.join(places[0], name) for name in sorted(entries)}
        return [
            entries[name]
            for name, copy in copies.items()
            if copy in self._written or not self._code.was_added(copy)
        ]
