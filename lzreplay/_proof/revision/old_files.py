"""Keep the old code within the copy of its revision, whatever path it gives for a file.

It runs in the copy, so a relative path leads there by itself, for compiled code and other programs too.
This covers the paths that lead into the checkout, and the files that belong to no revision.
"""

import builtins
import io
import os
import shutil
import sqlite3
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.machinery import SourceFileLoader
from types import FrameType
from typing import Any, Literal

from lzreplay._base.patches import set_for_now
from lzreplay._proof.inputs.patching import divert_listings, divert_paths, patch_functions
from lzreplay._proof.reads import Reader
from lzreplay._proof.revision.old_code import OldCode

_Use = Literal["look", "read", "write", "connect"]


@dataclass
class _Entry:
    """A folder's entry, under the path that the code expects."""

    path: str
    real: os.DirEntry[str]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __fspath__(self) -> str:
        return self.path


class OldFiles:
    def __init__(self, code: OldCode, reader: Reader) -> None:
        self._code, self._reader = code, reader
        self._looked_for: set[str] = set()

    def install(self, stack: ExitStack) -> None:
        def to_open(frame: FrameType, path: Any, mode: str = "r", *_: Any, **__: Any) -> Any:
            return self._locate("read" if set(mode) <= set("rbt") else "write", frame, path)

        def to_open_descriptor(frame: FrameType, path: Any, flags: int, *_: Any, **__: Any) -> Any:
            return self._locate("write" if flags & (os.O_WRONLY | os.O_RDWR) else "read", frame, path)

        def rename(frame: FrameType, real: Callable[..., None], /, src: Any, dst: Any, **named: Any) -> None:
            ends = (end if any(named.values()) else self._locate("write", frame, end) for end in (src, dst))
            real(*ends, **named)

        def get_code(loader: SourceFileLoader, name: str) -> Any:
            # A file that is loaded by its path comes past every finder.
            if type(loader) is SourceFileLoader:
                loader = SourceFileLoader(loader.name, self._locate("read", sys._getframe(1), loader.path))
            return real_get_code(loader, name)

        def getcwd(frame: FrameType, real: Callable[[], str]) -> str:
            return self._code.in_checkout(real()) if self._is_the_subjects(frame) else real()

        real_get_code = SourceFileLoader.get_code
        set_for_now(stack, SourceFileLoader, "get_code", get_code)
        divert_paths(stack, builtins, "open", to_open)
        divert_paths(stack, os, "open", to_open_descriptor)
        divert_paths(stack, io, "open_code", partial(self._locate, "read"))
        divert_paths(stack, sqlite3, "connect", partial(self._locate, "connect"))
        divert_paths(stack, os, "stat lstat access readlink chdir", partial(self._locate, "look"))
        divert_paths(
            stack, os, "mkdir rmdir remove unlink chmod utime truncate", partial(self._locate, "write")
        )
        divert_paths(stack, shutil, "rmtree", partial(self._locate, "write"))
        patch_functions(stack, os, "rename replace", rename)
        divert_listings(stack, self._entries)
        if self._code.real_paths:
            patch_functions(stack, os, "getcwd", getcwd)

    def _is_the_subjects(self, frame: FrameType) -> bool:
        caller = self._reader.subject(frame)
        return bool(caller and caller.frame)

    def _locate(self, use: _Use, frame: FrameType, path: Any, *_: Any, **__: Any) -> Any:
        """The path to use in place of one that the subject gave."""
        if path in ("", ":memory:") or not self._is_the_subjects(frame):
            return path
        code, given = self._code, os.path.join(os.getcwd(), os.fsdecode(path))
        if not (copy := code.in_copy(code.in_checkout(given))):
            return path
        today = code.in_checkout(copy)
        (self._looked_for if use == "look" else code.served).add(copy)
        # A file that git has not been told of cannot be found by looking, but it can be opened regardless.
        is_needed = use == "read" or (use == "connect" and copy not in self._looked_for)
        is_linked, is_lacking = code.is_link_to_today(copy), not os.path.lexists(copy)
        if is_needed and (is_linked or (is_lacking and code.is_untracked(copy))) and os.path.isfile(today):
            code.borrowed.add(os.path.relpath(copy, code.root))
            return today
        return today if is_linked else path if code.holds(given) else copy

    def _entries(self, frame: FrameType, path: Any) -> list[Any] | None:
        """As the revision has them, with each link to the checkout shown as what it leads to."""
        folder = self._locate("look", frame, path)
        if folder is path and not (self._is_the_subjects(frame) and self._code.holds(os.path.abspath(path))):
            return None
        folder = os.path.abspath(folder)
        entries = {one.name: one for one in os.scandir(folder)}
        linked = {name for name in entries if self._code.is_link_to_today(os.path.join(folder, name))}
        todays = os.scandir(self._code.in_checkout(folder)) if linked else ()
        shown = [one for one in entries.values() if one.name not in linked and not self._is_spare(one)]
        shown += [one for one in todays if one.name in linked]
        return [_Entry(os.path.join(path, one.name), one) for one in sorted(shown, key=lambda one: one.name)]

    def _is_spare(self, entry: os.DirEntry[str]) -> bool:
        """Whether it is a folder that the revision lacks, which was made in case the code writes there."""
        is_new = entry.is_dir() and self._code.is_untracked(entry.path)
        return is_new and not any(files for _, _, files in os.walk(entry.path))
