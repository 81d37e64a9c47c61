"""Let a run destroy a copy in place of a file that the ledger protects.

From then on the run sees the copy, or its absence, so it goes on as it would have.
"""

import builtins
import io
import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from lzreplay.patches import set_for_now, stand_in
from lzreplay.proof.callers import location_of
from lzreplay.proof.inputs.ledger import Ledger, entry, followed, is_folder, is_path, lineage, overwrites
from lzreplay.proof.inputs.listings import Entries, replace_listings
from lzreplay.proof.reads import Reader

_Real = Callable[..., Any]


class Shadows:
    """Each line that was given a copy is put in `skipped`."""

    def __init__(self, reader: Reader, ledger: Ledger, skipped: set[str]) -> None:
        self._reader, self._ledger, self._skipped = reader, ledger, skipped
        self._diverted: set[str] = set()

    def install(self, stack: ExitStack) -> None:
        def divert(module: Any, keyword: str, choose: Callable[..., Any], *names: str) -> None:
            handlers = dict.fromkeys(names, partial(self._call, keyword, choose))
            stand_in(stack, self._reader.code.modules().values(), module, handlers)

        divert(builtins, "file", self._to_open, "open")
        set_for_now(stack, io, "open", builtins.open)
        divert(sqlite3, "database", self._to_use, "connect")
        set_for_now(stack, sqlite3.dbapi2, "connect", sqlite3.connect)
        divert(os, "path", self._to_use, "stat", "lstat", "access", "mkdir", "chmod", "utime")
        divert(os, "path", self._to_open_descriptor, "open")
        divert(os, "path", self._to_truncate, "truncate")
        divert(os, "path", self._to_remove, "remove", "unlink")
        divert(os, "path", self._to_remove_if_empty, "rmdir")
        divert(shutil, "path", self._to_remove_whole, "rmtree")
        renames = dict.fromkeys(["rename", "replace"], self._rename)
        stand_in(stack, self._reader.code.modules().values(), os, renames)
        replace_listings(stack, self._reader, self._listdir, self._scandir)

    def _call(
        self, keyword: str, choose: _Real, frame: FrameType, real: _Real, /, *args: Any, **named: Any
    ) -> Any:
        path, *more = args or [named.pop(keyword)]
        if is_path(path) and named.get("dir_fd") is None and not self._ledger.is_idle:
            with self._ledger.directly():
                path = choose(frame, path, *more, **named)
        return real(path, *more, **named)

    def _to_use(self, frame: FrameType, path: Any, *_: Any, **__: Any) -> Any:
        if not self._diverted or path in ("", ":memory:"):
            return path
        return self._copy_of(entry(path)) or self._copy_of(followed(path)) or path

    def _to_open(self, frame: FrameType, path: Any, mode: str = "r", *_: Any, **__: Any) -> Any:
        if "w" in mode:
            return self._to_open_descriptor(frame, path, os.O_WRONLY | os.O_TRUNC)
        return self._to_open_descriptor(frame, path, os.O_RDWR if {"r", "+"} <= set(mode) else os.O_RDONLY)

    def _to_open_descriptor(self, frame: FrameType, path: Any, flags: int, *_: Any, **__: Any) -> Any:
        if overwrites(flags) and os.path.isfile(path) and not self._copy_of(entry(path)):
            is_edit = not flags & os.O_TRUNC
            self._spare(frame, followed(path), with_contents=is_edit, editing=is_edit)
        return self._to_use(frame, path)

    def _to_truncate(self, frame: FrameType, path: Any, *_: Any, **__: Any) -> Any:
        self._spare(frame, followed(path), with_contents=True)
        return self._to_use(frame, path)

    def _to_remove(self, frame: FrameType, path: Any, **_: Any) -> Any:
        return path if is_folder(entry(path)) else self._to_remove_whole(frame, path)

    def _to_remove_if_empty(self, frame: FrameType, path: Any, **_: Any) -> Any:
        if is_folder(name := entry(path)) and not self._entries(name):
            self._spare(frame, name)
        return self._copy_of(name) or path

    def _to_remove_whole(self, frame: FrameType, path: Any, *_: Any, **__: Any) -> Any:
        self._spare(frame, name := entry(path))
        return self._copy_of(name) or path

    def _rename(self, frame: FrameType, real: _Real, /, src: Any, dst: Any, **named: Any) -> None:
        if not self._ledger.is_idle and not any(named.values()):
            with self._ledger.directly():
                source, target = entry(src), entry(dst)
                self._spare(frame, source, with_contents=True)
                if os.path.lexists(self._copy_of(source) or source):
                    self._spare(frame, target, with_contents=is_folder(target))
                    # Both ends must be on one file system.
                    if self._copy_of(target) and not self._copy_of(source):
                        shutil.move(source, self._divert(source))
                    if self._copy_of(source):
                        dst = self._copy_of(target) or self._divert(target)
                src = self._copy_of(source) or src
        real(src, dst, **named)

    def _listdir(self, frame: FrameType, real: _Real, path: Any = None) -> Any:
        entries = self._listed(path or ".")
        return real(path) if entries is None else [one.name for one in entries]

    def _scandir(self, frame: FrameType, real: _Real, path: Any = None) -> Any:
        entries = self._listed(path or ".")
        return real(path) if entries is None else Entries(entries)

    def _listed(self, path: Any) -> list[os.DirEntry[str]] | None:
        if not self._diverted or not isinstance(path, str | os.PathLike) or self._ledger.is_idle:
            return None
        with self._ledger.directly():
            return self._entries(path)

    def _entries(self, path: Any) -> list[os.DirEntry[str]]:
        folder = followed(path)
        if copy := self._copy_of(folder):
            return list(os.scandir(copy))
        diverted = {os.path.basename(one) for one in self._diverted if os.path.dirname(one) == folder}
        copies = os.scandir(self._mirror(folder)) if diverted else ()
        return [
            *(one for one in os.scandir(path) if one.name not in diverted),
            *(one for one in copies if one.name in diverted),
        ]

    def _spare(
        self, frame: FrameType, name: str, *, with_contents: bool = False, editing: bool = False
    ) -> None:
        if self._copy_of(name) or not self._ledger.protects(name, editing=editing):
            return
        copy = self._divert(name)
        if is_folder(name):
            shutil.rmtree(copy, ignore_errors=True)
            if with_contents:
                shutil.copytree(name, copy)
            os.makedirs(copy, exist_ok=True)
        elif with_contents and os.path.exists(name):
            shutil.copy2(name, copy)
        else:
            Path(copy).touch()
        user = next(self._reader.code.frames(frame), None)
        where = f" ({location_of(user)})" if user else ""
        self._skipped.add(f"removing or rewriting a file that an ordinary run leaves alone{where}")

    def _divert(self, name: str) -> str:
        self._diverted.add(name)
        os.makedirs(os.path.dirname(copy := self._mirror(name)), exist_ok=True)
        return copy

    def _copy_of(self, name: str) -> str | None:
        return None if self._diverted.isdisjoint(lineage(name)) else self._mirror(name)

    def _mirror(self, name: str) -> str:
        return self._ledger.folder + os.path.splitdrive(name)[1]
