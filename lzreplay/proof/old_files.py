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
from typing import Any

from lzreplay.proof.inputs.listings import Entries, replace_listings
from lzreplay.proof.old_code import OldCode
from lzreplay.proof.patching import set_for_now, stand_in
from lzreplay.proof.reads import Reader


class OldFiles:
    def __init__(self, code: OldCode, reader: Reader) -> None:
        self._code, self._reader = code, reader
        self._written: set[str | None] = set()

    def install(self, stack: ExitStack) -> None:
        code = self._reader.code
        stand_in(stack, code, builtins, {"open": self._open})
        set_for_now(stack, io, "open", builtins.open)
        stand_in(stack, code, io, {"open_code": partial(self._use, "path")})
        stand_in(stack, code, sqlite3, {"connect": partial(self._use, "database")})
        set_for_now(stack, sqlite3.dbapi2, "connect", sqlite3.connect)
        stand_in(stack, code, os, dict.fromkeys(["stat", "lstat", "access"], self._probe))
        replace_listings(stack, self._reader, self._listdir, self._scandir)

    def _places(self, frame: FrameType, path: object) -> tuple[str, str] | None:
        """Where a path that the subject gave is in the copy and in the checkout."""
        caller = self._reader.subject(frame)
        if not caller or not caller.frame or not isinstance(path, str | os.PathLike):
            return None
        today = self._code.in_checkout(os.fsdecode(path))
        copy = self._code.in_copy(today)
        return (copy, today) if copy and copy not in self._written else None

    def _resolve(self, frame: FrameType, path: Any, *, hide_added: bool = False) -> Any:
        if not (places := self._places(frame, path)):
            return path
        copy, today = places
        # A new folder stays, since the code may be about to make it.
        if os.path.lexists(copy) or (hide_added and os.path.isfile(today) and self._code.was_added(copy)):
            return copy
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
            file = self._resolve(frame, file)
        elif places := self._places(frame, file):
            self._written.add(places[0])
        return real(file, mode, *more, **named)

    def _use(
        self, keyword: str, frame: FrameType, real: Callable[..., Any], /, *args: Any, **named: Any
    ) -> Any:
        path, *more = args or [named.pop(keyword)]
        return real(self._resolve(frame, path), *more, **named)

    def _probe(
        self, frame: FrameType, real: Callable[..., Any], /, path: Any, *more: Any, **named: Any
    ) -> Any:
        if named.get("dir_fd") is None:
            path = self._resolve(frame, path, hide_added=True)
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
