"""Let a run destroy a copy in place of a file that the ledger protects.

From then on the run sees the copy, or its absence, so it goes on as it would have.
"""

import builtins
import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from lzreplay._proof.inputs.file_rights import Ledger, entry, followed, is_folder, lineage, overwrites
from lzreplay._proof.inputs.patching import divert_listings, divert_paths, patch_functions
from lzreplay._proof.reads import user_location

_Real = Callable[..., Any]


class Shadows:
    """Each line that was given a copy is put in `skipped`."""

    def __init__(self, ledger: Ledger, skipped: set[str]) -> None:
        self._ledger, self._skipped = ledger, skipped
        self._diverted: set[str] = set()

    def install(self, stack: ExitStack) -> None:
        def divert(module: Any, names: str, choose: Callable[..., Any]) -> None:
            divert_paths(stack, module, names, partial(self._choose, choose))

        divert(builtins, "open", self._to_open)
        divert(sqlite3, "connect", self._to_use)
        divert(os, "stat lstat access mkdir chmod utime", self._to_use)
        divert(os, "open", self._to_open_descriptor)
        divert(os, "truncate", self._to_truncate)
        divert(os, "remove unlink", self._to_remove)
        divert(os, "rmdir", self._to_remove_if_empty)
        divert(shutil, "rmtree", self._to_remove_whole)
        patch_functions(stack, os, "rename replace", self._rename)
        divert_listings(stack, self._listed)

    def _choose(self, choose: _Real, frame: FrameType, path: Any, /, *more: Any, **named: Any) -> Any:
        if self._ledger.is_idle:
            return path
        with self._ledger.directly():
            return choose(frame, path, *more, **named)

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

    def _listed(self, frame: FrameType, path: Any) -> list[os.DirEntry[str]] | None:
        if not self._diverted or self._ledger.is_idle:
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
        where = f" ({location})" if (location := user_location(frame)) else ""
        self._skipped.add(f"removing or rewriting a file that an ordinary run leaves alone{where}")

    def _divert(self, name: str) -> str:
        self._diverted.add(name)
        os.makedirs(os.path.dirname(copy := self._mirror(name)), exist_ok=True)
        return copy

    def _copy_of(self, name: str) -> str | None:
        return None if self._diverted.isdisjoint(lineage(name)) else self._mirror(name)

    def _mirror(self, name: str) -> str:
        return self._ledger.folder + os.path.splitdrive(name)[1]
