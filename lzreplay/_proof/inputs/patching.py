"""Patch the standard library's functions, however the user's code imported them."""

import glob
import io
import os
import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import chain
from types import FrameType, ModuleType
from typing import Any

from lzreplay._base.patches import patch_calls, set_for_now
from lzreplay._base.user_code import user_modules

_PATH_KEYWORDS = ("file", "path", "database")


class Entries(chain[Any], AbstractContextManager[Any]):
    """What `os.scandir` gives, for entries that have been read already."""

    def close(self, *_: object) -> None:
        pass

    __exit__ = close


def patch_functions(stack: ExitStack, module: ModuleType, names: str, handler: Callable[..., Any]) -> None:
    """Make a call of each of `names` that the module has become `handler(frame, real, *arguments)`."""
    # Python 3.13's pathlib keeps hold of this function.
    globber: Any = getattr(glob, "_StringGlobber", None)
    is_held = names == "scandir" and getattr(globber, "scandir", None) is os.scandir
    handlers = {name: handler for name in names.split() if hasattr(module, name)}
    patch_calls(stack, [*user_modules().values(), io, sqlite3.dbapi2], module, handlers)
    if is_held:
        set_for_now(stack, globber, "scandir", os.scandir)


def divert_paths(stack: ExitStack, module: ModuleType, names: str, choose: Callable[..., Any]) -> None:
    """Make these functions, whose first argument is a path, work on `choose(frame, *arguments)` instead."""

    def call(frame: FrameType, real: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        given = list(args) or [named.pop(keyword) for keyword in _PATH_KEYWORDS if keyword in named]
        if given and is_path(given[0]) and named.get("dir_fd") is None:
            given[0] = choose(frame, *given, **named)
        return real(*given, **named)

    patch_functions(stack, module, names, call)


def divert_listings(stack: ExitStack, entries_of: Callable[[FrameType, Any], list[Any] | None]) -> None:
    """Make a folder's entries those of `entries_of(frame, path)`, where that is not None."""

    def call(finish: Callable[..., Any], frame: FrameType, real: Callable[..., Any], path: Any = None) -> Any:
        is_text = isinstance(path, str | os.PathLike | None) and path != ""
        entries = entries_of(frame, path or ".") if is_text else None
        return real(path) if entries is None else finish(entries)

    patch_functions(stack, os, "listdir", partial(call, lambda entries: [one.name for one in entries]))
    patch_functions(stack, os, "scandir", partial(call, Entries))


def is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)
