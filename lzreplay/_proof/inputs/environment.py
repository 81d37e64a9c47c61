"""Give the subject other values for the environment variables that it reads.

The variables themselves never change, so connections and child processes are not affected.
"""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from types import FrameType
from typing import Any

from lzreplay._base.patches import set_for_now
from lzreplay._base.user_code import is_user_class
from lzreplay._proof.inputs.candidates import listening_text, texts_beside, texts_in_events, texts_near
from lzreplay._proof.reads import WHOLE_ENVIRONMENT, Caller, Reader, caller_at, location_of, user_frames

NONSENSE = "lzreplay"
_TEXTS_TRIED = 12
# A number comes first: a value that differs says more than an exception does. None is unset.
_VALUES = ("7", None, "1", "true", "0", "", NONSENSE)
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
_FROM_AN_EVENT = "<a text from an event>"


@dataclass
class Leads:
    """What a run learnt about the variables that it read.

    `texts` are values worth trying for each, and `private` those of them that came from an event.
    `failed_imports` are the modules that read one and did not end up loaded.
    """

    texts: dict[str, list[str]] = field(default_factory=dict)
    private: set[str] = field(default_factory=set)
    failed_imports: set[str] = field(default_factory=set)

    def shown(self, value: str | None) -> str | None:
        return _FROM_AN_EVENT if value in self.private else value


class Environment:
    """`given` is what each variable was varied to, and `levels` how many values there are to try."""

    def __init__(self, reader: Reader, pinned: Collection[str]) -> None:
        self._reader, self._pinned = reader, pinned
        self._chosen = dict(reader.conditions.variables)
        self._values: dict[str, list[str | None]] = {}
        self._own: set[str] = set()
        self._listing: set[str] = set()
        self._importers: set[str] = set()
        self._leads = Leads()
        self.given: dict[str, str | None] = {}
        # What the user's code got for each variable that was not varied, which may be its own default.
        self.found: dict[str, object] = {}

    @property
    def levels(self) -> int:
        return max(map(len, self._values.values()), default=0)

    def leads(self) -> Leads:
        self._leads.failed_imports = {name for name in self._importers if name not in sys.modules}
        # A library may hand on a plain copy of the text that listens.
        for name, value in self.given.items():
            if value == NONSENSE and self._chosen and not self._leads.texts.get(name):
                texts = (one for one in texts_beside(NONSENSE) if one not in _VALUES)
                self._leads.texts[name] = list(dict.fromkeys(texts))[:_TEXTS_TRIED]
        return self._leads

    def value_of(self, name: str) -> str | None:
        return self._listener(name) if self._chosen.get(name) == NONSENSE else self.given[name]

    def varies_setting(self, name: str, settings: type, frame: FrameType) -> bool:
        """Whether a field of this class, looked up in a copy of the environment, is to get `value_of`."""
        caller = self._reader.user(frame)
        if not caller or name in self._own:
            return False
        self.found[name] = os.environ.get(name)
        return self._decide(name, caller, is_named=is_user_class(settings))

    def install(self, stack: ExitStack) -> None:
        kind: Any = type(os.environ)
        get, put, listing = kind.__getitem__, kind.__setitem__, kind.__iter__

        def get_varied(environ: Any, name: str | bytes) -> Any:
            if not self._varies(text := os.fsdecode(name), frame := sys._getframe(1)):
                if frame.f_code is Mapping.get.__code__:
                    self.found[text] = frame.f_locals["default"]
                value = self.found[text] = get(environ, name)
                return value
            if (value := self.value_of(text)) is None:
                raise KeyError(name)
            return os.fsencode(value) if isinstance(name, bytes) else value

        def put_own(environ: Any, name: str | bytes, value: object) -> None:
            put(environ, name, value)
            caller = self._reader.user(sys._getframe(1))
            # At import, `setdefault` and loaders of .env files only fill in for the real environment.
            if caller and (caller.via == "nothing" or self._reader.place(caller)[0] is not None):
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

    def _asked_of_a_copy(self, frame: FrameType) -> list[str]:
        """What is read from a copy cannot be watched, so the names in the copying function are varied."""
        caller = self._reader.user(frame)
        if not caller or not caller.frame:
            return []
        self._reader.note("environment", caller, WHOLE_ENVIRONMENT)
        self._listing.add(location_of(caller.frame))
        if caller.at_import and caller.via == "library":
            return []
        texts = (constant for constant in caller.frame.f_code.co_consts if isinstance(constant, str))
        return [name for name in texts if _VARIABLE_NAME.fullmatch(name) and self._varies(name, frame)]

    def _varies(self, name: str, frame: FrameType) -> bool:
        caller = self._reader.user(frame)
        if not caller or not caller.frame or name in self._own:
            return False
        if location_of(caller.frame) in self._listing and name not in caller.frame.f_code.co_consts:
            return False
        users = list(user_frames(caller.frame))
        return self._decide(name, caller, is_named=_is_named_by(users, frame, name))

    def _decide(self, name: str, caller: Caller, *, is_named: bool) -> bool:
        assert caller.frame
        read = self._reader.note("environment", caller, name, indirect=not is_named)
        self._importers.update(
            one.f_globals["__name__"] for one in user_frames(caller.frame) if one.f_code.co_name == "<module>"
        )
        if self._chosen:
            if name in self._chosen:
                self.given[name] = self._chosen[name]
            return name in self._chosen
        if name in self._pinned:
            return False
        if not read.indirect and name not in self._leads.texts:
            self._add_texts(name, texts_near(caller.frame, name), caller.frame)
        # Nonsense may well stop an import or a library, so these get chosen values in runs of their own.
        if read.early or read.indirect:
            return False
        values = self._values.setdefault(name, list(dict.fromkeys([*_VALUES, *self._leads.texts[name]])))
        if level := self._reader.conditions.level_for("environment", name):
            self.given[name] = values[(level - 1) % len(values)]
        return bool(level)

    def _add_texts(self, name: str, texts: Iterable[str], frame: FrameType) -> None:
        known = self._leads.texts.setdefault(name, [])
        if len(known) < _TEXTS_TRIED:
            new = dict.fromkeys(text for text in texts if text not in (name, *_VALUES, *known))
            known += islice(new, _TEXTS_TRIED - len(known))
            self._leads.private.update(new.keys() & texts_in_events(frame))

    def _listener(self, name: str) -> str:
        def heard(frame: FrameType, texts: Iterable[object] | None) -> None:
            if user := caller_at(frame).frame:
                texts = texts_near(user, name) if texts is None else texts
                self._add_texts(name, (text for text in texts if type(text) is str), user)

        return listening_text(NONSENSE, heard)


def _is_named_by(users: list[FrameType], reading: FrameType, name: str) -> bool:
    """Whether the user's code asked for this variable, by itself or through a settings library."""
    while reading.f_back and reading.f_globals.get("__name__") in ("os", "collections.abc"):
        reading = reading.f_back
    if reading is users[0] or any(name in user.f_code.co_consts for user in users):
        return True
    # The library may have put a prefix before the name that it was given.
    while reading.f_back and reading.f_back is not users[0]:
        reading = reading.f_back
    arguments = reading.f_code.co_varnames[: reading.f_code.co_argcount + reading.f_code.co_kwonlyargcount]
    given = [text.upper() for text in map(reading.f_locals.get, arguments) if type(text) is str and text]
    return any(name.upper() == text or name.upper().endswith("_" + text) for text in given)
