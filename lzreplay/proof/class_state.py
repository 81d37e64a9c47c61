"""Tell state that was left on a class by mistake from what is meant to be shared.

Every instance shares such a container, and none is observed to have it, so no two replays differ.
The log is replayed twice. The first time finds the line that changes the container. The second
shows how it is used: it is state if an instance reaches it, and the subject is or holds such an
instance, unless it is a memo, which is a mapping that is not written again once it is filled.
"""

import functools
import gc
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from types import FrameType
from typing import Any

from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.proof.peeking import encoded, full_name, sketch, stored_attributes
from lzreplay.proof.tracing import LineFollower
from lzreplay.user_code import is_class_variable, is_user_class, user_modules

# These may store what is there already, which changes nothing and so must be seen as it happens.
_STORING = ("__setitem__", "__ior__", "update", "add")
_DEPTH = 3
_OBJECTS_FOR_AN_EVENT = 200
_NOT_HELD = (type, str, bytes, int, float)


@dataclass(frozen=True)
class _Suspect:
    cls: type
    attribute: str
    container: object
    sketch: object
    encoded: bytes | None


class _Use:
    """Stands on the class in place of a container, during the second replay."""

    def __init__(self, container: object) -> None:
        self._reached_by_an_instance = self._stored = False
        self._is_mapping = isinstance(container, dict)
        self._container = self._watched(container, _DEPTH) if self._is_mapping else container
        self._filled = sketch(self._container)

    def __get__(self, instance: object, owner: type | None = None) -> object:
        self._reached_by_an_instance |= instance is not None
        return self._container

    def is_as_state(self) -> bool:
        is_memo = self._is_mapping and not self._stored and sketch(self._container) == self._filled
        return self._reached_by_an_instance and not is_memo

    def _watched(self, value: Any, depth: int) -> Any:
        """A copy of a dict or a set that tells when something is stored in it."""
        kind: Any = type(value)
        if not depth or not (issubclass(kind, dict) or kind is set):
            return value
        methods = {name: self._telling(getattr(kind, name)) for name in _STORING if hasattr(kind, name)}
        watched: Any = type(kind.__name__, (kind,), methods)
        if not issubclass(kind, dict):
            return watched(value)
        base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        copy = base.__new__(watched)
        vars(copy).update(getattr(value, "__dict__", {}))
        if issubclass(kind, defaultdict):
            copy.default_factory = value.default_factory
        for key, member in base.items(value):
            base.__setitem__(copy, key, self._watched(member, depth - 1))
        return copy

    def _telling(self, method: Callable[..., object]) -> Callable[..., object]:
        def store(*args: object, **kwargs: object) -> object:
            self._stored = True
            return method(*args, **kwargs)

        return store


class ClassState:
    """Watches the class attributes that are named in `suspects`. Closing `patches` puts them back."""

    def __init__(self, suspects: Collection[str], patches: ExitStack) -> None:
        self._names, self._patches = suspects, patches
        self._suspects: dict[str, _Suspect] = {}
        self._writes: dict[str, ReplayDivergence] = {}
        self._uses: dict[str, _Use] = {}
        self._following: dict[int, LineFollower] = {}
        self._place: tuple[str, int, str | None] = ("", 0, None)
        self._warm = False
        self._held: set[type] = set()
        self._events_until_a_look = 0
        for module in user_modules().values():
            self._watch(one for one in list(vars(module).values()) if issubclass(type(one), type))

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        self._place = stream, seq, event
        if not self._warm and len(self._writes) < len(self._names):
            self._following[threading.get_ident()] = LineFollower(self._after_line)

    def leave(self, holder: object) -> None:
        if follower := self._following.pop(threading.get_ident(), None):
            follower.stop()
        self._events_until_a_look -= 1
        if self._events_until_a_look < 0 and any(
            one.cls not in self._held for one in self._suspects.values()
        ):
            self._look_for_instances(holder)

    def begin_second_replay(self) -> None:
        # A sandbox gives each run a class of its own, so there no instance will reach these.
        self._warm = True
        for name in self._writes:
            suspect = self._suspects[name]
            self._uses[name] = _Use(suspect.container)
            # Past the metaclass, which may forbid it.
            assign = functools.partial(type.__setattr__, suspect.cls, suspect.attribute)
            self._patches.callback(assign, suspect.container)
            assign(self._uses[name])

    def findings(self) -> list[ReplayDivergence]:
        used = [name for name, use in self._uses.items() if use.is_as_state()]
        return [self._writes[name] for name in used if self._suspects[name].cls in self._held]

    def _look_for_instances(self, holder: object) -> None:
        """Note the classes of all that the subject holds. The larger that is, the less often."""
        pending, seen = [holder], set()
        while pending:
            kind = type(value := pending.pop())
            if id(value) in seen or issubclass(kind, _NOT_HELD) or hasattr(kind, "observe"):
                # An `observe` says what counts as state, and what it shows would differ by itself.
                continue
            seen.add(id(value))
            if value is holder or is_user_class(kind) or issubclass(kind, Collection):
                self._held.update(kind.__mro__)
                pending += stored_attributes(value).values()
            if issubclass(kind, Collection):
                pending += gc.get_referents(value)
        self._events_until_a_look = len(seen) // _OBJECTS_FOR_AN_EVENT

    def _watch(self, classes: Iterable[type]) -> None:
        for cls in classes:
            for name in self._names:
                owner, _, attribute = name.rpartition(".")
                is_new = owner == full_name(cls) and attribute in vars(cls) and name not in self._suspects
                if is_new and not is_class_variable(cls, attribute):
                    container = vars(cls)[attribute]
                    before = sketch(container), encoded(container)
                    self._suspects[name] = _Suspect(cls, attribute, container, *before)

    def _after_line(self, location: str | None, frame: FrameType, returned: object) -> None:
        for value in list(frame.f_locals.values()):
            self._watch(type(value).__mro__)
        for name, one in self._suspects.items():
            if name not in self._writes and location and sketch(one.container) != one.sketch:
                finding = self._finding(name, location)
                self._writes[name] = finding.with_values(one.encoded, encoded(one.container))

    def _finding(self, name: str, location: str) -> ReplayDivergence:
        stream, seq, event = self._place
        return ReplayDivergence(
            stream=stream,
            seq=seq,
            event=event,
            kind="value",
            label=name.rpartition(".")[2],
            cause="shared_state",
            location=location,
            detail=f"{name} belongs to the class, so every instance shares it. "
            "Set it in __init__, or annotate it as a ClassVar if it is meant to be shared.",
        )
