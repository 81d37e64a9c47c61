"""Give the subject other values for the environment variables that it reads while replaying.

The variables themselves never change, so connections and child processes are not affected.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from types import FrameType
from typing import Any

from lzreplay.patches import set_for_now
from lzreplay.proof.callers import Caller, location_of
from lzreplay.proof.inputs.candidates import texts_near
from lzreplay.proof.reads import Reader

WHOLE_ENVIRONMENT = "the whole environment"
# A number comes first: a value that differs says more than an exception does. None is unset.
_VALUES = ("7", None, "1", "true", "0", "", "lzreplay")
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
_TEXTS_TRIED = 12


class Environment:
    """`given` is what each variable was varied to, and `levels` how many values there are to try."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._values: dict[str, list[str | None]] = {}
        self._own: set[str] = set()
        self._listing: set[str] = set()
        self.given: dict[str, str | None] = {}

    @property
    def levels(self) -> int:
        return max(map(len, self._values.values()), default=0)

    def install(self, stack: ExitStack) -> None:
        kind: Any = type(os.environ)
        get, put, listing = kind.__getitem__, kind.__setitem__, kind.__iter__

        def get_varied(environ: Any, name: str | bytes) -> Any:
            if not self._varies(os.fsdecode(name), sys._getframe(1)):
                return get(environ, name)
            if (value := self.given[os.fsdecode(name)]) is None:
                raise KeyError(name)
            return os.fsencode(value) if isinstance(name, bytes) else value

        def put_own(environ: Any, name: str | bytes, value: object) -> None:
            put(environ, name, value)
            if (caller := self._caller(sys._getframe(1))) and self._reader.place(caller)[0] is not None:
                self._own.add(os.fsdecode(name))

        def list_noted(environ: Any) -> Iterator[Any]:
            names = dict.fromkeys(listing(environ))
            for name in self._asked_of_a_copy(sys._getframe(1)) if environ is os.environ else ():
                names.pop(name, None)
                names |= {} if self.given[name] is None else {name: None}
            return iter(names)

        # A subclass, since Python 3.13 stops noticing a class's new __getitem__ after a thousand changes.
        methods = {"__getitem__": get_varied, "__setitem__": put_own, "__iter__": list_noted}
        watched = type(kind.__name__, (kind,), methods)
        for environ in (os.environ, getattr(os, "environb", os.environ)):
            set_for_now(stack, environ, "__class__", watched)

    def _caller(self, frame: FrameType) -> Caller | None:
        caller = self._reader.subject(frame)
        return caller if caller and caller.frame and caller.via != "import" else None

    def _asked_of_a_copy(self, frame: FrameType) -> list[str]:
        """What is read from a copy cannot be watched, so the names in the copying function are varied."""
        caller = self._caller(frame)
        if not caller or not caller.frame:
            return []
        self._reader.note("environment", caller, WHOLE_ENVIRONMENT)
        self._listing.add(location_of(caller.frame))
        texts = (constant for constant in caller.frame.f_code.co_consts if isinstance(constant, str))
        return [name for name in texts if _VARIABLE_NAME.fullmatch(name) and self._varies(name, frame)]

    def _varies(self, name: str, frame: FrameType) -> bool:
        caller = self._caller(frame)
        if not caller or not caller.frame or name in self._own:
            return False
        if location_of(caller.frame) in self._listing and name not in caller.frame.f_code.co_consts:
            return False
        read = self._reader.note(
            "environment", caller, name, indirect=not _is_named_by(caller.frame, frame, name)
        )
        # Nonsense in a library's own setting may break it, so that is varied only in runs of its own.
        if read.early or (read.indirect and self._reader.conditions.only != name):
            return False
        if name not in self._values:
            texts = () if read.indirect else texts_near(caller.frame, name, self._reader.code)
            distinct = dict.fromkeys([*_VALUES, *(text for text in texts if text != name)])
            self._values[name] = list(distinct)[: len(_VALUES) + _TEXTS_TRIED]
        values = self._values[name]
        if level := self._reader.conditions.level_for("environment", name):
            self.given[name] = values[(level - 1) % len(values)]
        return bool(level)


def _is_named_by(user: FrameType, reading: FrameType, name: str) -> bool:
    """Whether the user's code asked for this variable, by itself or through a settings library."""
    while reading.f_back and reading.f_globals.get("__name__") in ("os", "collections.abc"):
        reading = reading.f_back
    return reading is user or name in user.f_code.co_consts
