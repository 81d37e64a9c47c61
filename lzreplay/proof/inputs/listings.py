"""List folders in other orders, as another file system would. The control lists them sorted."""

import glob
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from operator import attrgetter
from types import FrameType
from typing import Any, Self

from lzreplay.patches import set_for_now, stand_in
from lzreplay.proof.inputs.outside import note_file
from lzreplay.proof.reads import Reader


class Entries:
    """What `os.scandir` gives, for entries that have been read already."""

    def __init__(self, entries: Iterable[os.DirEntry[Any]]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> os.DirEntry[Any]:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def close(self) -> None:
        pass


def install(stack: ExitStack, reader: Reader) -> None:
    def reordered(frame: FrameType, path: object, entries: list[Any]) -> list[Any]:
        caller = reader.subject(frame)
        if not caller or not caller.frame or caller.via == "import" or not note_file(reader, caller, path):
            return entries
        level = reader.conditions.level_for("listing", reader.note("listing", caller).key)
        turn = level // 2 % max(1, len(entries))
        return (entries[turn:] + entries[:turn])[:: -1 if level % 2 else 1]

    def listdir(frame: FrameType, real: Callable[..., Any], path: object = None) -> list[Any]:
        return reordered(frame, path or ".", sorted(real(path)))

    def scandir(frame: FrameType, real: Callable[..., Any], path: object = None) -> Entries:
        return Entries(reordered(frame, path or ".", sorted(real(path), key=attrgetter("name"))))

    replace_listings(stack, reader, listdir, scandir)


def replace_listings(
    stack: ExitStack, reader: Reader, listdir: Callable[..., Any], scandir: Callable[..., Any]
) -> None:
    # Python 3.13's pathlib keeps hold of the function.
    globber: Any = getattr(glob, "_StringGlobber", None)
    is_held = getattr(globber, "scandir", None) is os.scandir
    stand_in(stack, reader.code.modules().values(), os, {"listdir": listdir, "scandir": scandir})
    if is_held:
        set_for_now(stack, globber, "scandir", os.scandir)
