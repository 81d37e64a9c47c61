"""Watch the user's module globals and class attributes for changes made by a replay.

A change that reaches an observed value shows as a divergence by itself. One that does not is usually
a cache, a counter or a log, and `SharedState` only lists it.

But a container on a class may be state that every instance shares by mistake. None is observed to have
it, so no two replays differ. `ClassState` replays the log twice. The first time finds the line that changes
the container. The second shows how it is used: it is state if an instance reaches it, and the subject is
or holds such an instance, unless it is a memo, which is a mapping that is not written again once filled.
"""

import functools
import gc
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from types import FrameType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

from lzreplay._base.module_state import contents_of, refill
from lzreplay._base.user_code import is_class_variable, is_user_class, is_user_module, user_modules
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._proof.peeking import (
    CONTAINERS,
    CachedFunction,
    encoded,
    full_name,
    is_mutable,
    sketch,
    stored_attributes,
)
from lzreplay._proof.watching.tracing import LineFollower

# These may store what is there already, which changes nothing and so must be seen as it happens.
_STORING = ("__setitem__", "__ior__", "update", "add")
_DEPTH = 3
_OBJECTS_FOR_AN_EVENT = 200
_NOT_HELD = (type, str, bytes, int, float)


class _Before(NamedTuple):
    """A value as it was first seen. `contents` is a copy of what it held, where one is needed."""

    value: Any
    sketch: object
    contents: Any


@dataclass(frozen=True)
class _Namespace:
    name: str
    entries: Mapping[str, Any]
    assign: Callable[[str, object], None]
    before: dict[str, _Before]


class SharedState:
    """Compares the user's namespaces before and after a replay. If `undoable`, it can put them back."""

    def __init__(self, subject: object, *, undoable: bool) -> None:
        self._undoable = undoable
        self._namespaces: dict[object, _Namespace] = {}
        self._last_kind: type = type(None)
        for name, module in user_modules().items():
            if name != "__main__":
                self._watch_globals(name, vars(module))
        self._watch_globals("the subject", {"factory": subject})

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        pass

    def leave(self, holder: object) -> None:
        if type(holder) is not self._last_kind:
            self._last_kind = type(holder)
            for cls in type(holder).__mro__:
                self._watch_class(cls)

    def changed(self) -> dict[str, bool]:
        """Each name whose value changed, and whether it may be state that belongs on the instance."""
        return {f"{space.name}.{name}": self._is_on_a_class(space, name) for space, name in self._changes}

    def undo(self, *, everything: bool) -> None:
        """Put back the classes' containers and, with `everything`, all else that may hold a made-up value."""
        for space, name in self._changes:
            if name in space.before and (everything or self._is_on_a_class(space, name)):
                before = space.before[name]
                space.assign(name, before.value)
                if type(before.value) is CachedFunction and not before.sketch:
                    before.value.cache_clear()
                elif before.contents is not None:
                    refill(before.value, before.contents)

    @functools.cached_property
    def _changes(self) -> list[tuple[_Namespace, str]]:
        """Found once, when the replay is over."""
        return [
            (space, name)
            for space in self._namespaces.values()
            for name, value in _entries(space.entries)
            if name not in space.before or space.before[name].sketch != sketch(value)
        ]

    def _is_on_a_class(self, space: _Namespace, name: str) -> bool:
        # A class, unlike a module, shows its namespace through a proxy.
        return isinstance(space.entries, MappingProxyType) and is_mutable(space.entries[name])

    def _watch_globals(self, name: str, entries: dict[str, Any]) -> None:
        self._watch(id(entries), name, entries, entries.__setitem__)

    def _watch_class(self, cls: type) -> None:
        # By name, since a sandbox makes classes without end.
        if is_user_module(cls.__module__):
            self._watch(full_name(cls), full_name(cls), vars(cls), functools.partial(setattr, cls))

    def _watch(
        self, key: object, name: str, entries: Mapping[str, Any], assign: Callable[[str, object], None]
    ) -> None:
        if key in self._namespaces:
            return
        before = {
            entry: _Before(value, sketch(value), contents_of(value, CONTAINERS) if self._undoable else None)
            for entry, value in _entries(entries)
        }
        self._namespaces[key] = _Namespace(name, entries, assign, before)
        for value in (one.value for one in before.values()):
            if issubclass(type(value), type):
                for cls in value.__mro__:
                    self._watch_class(cls)
            elif type(value) is FunctionType and is_user_module(value.__globals__.get("__name__")):
                # A function that was sent by value has globals of its own.
                self._watch_globals(value.__globals__["__name__"], value.__globals__)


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

    def is_used_as_state(self) -> bool:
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
    """Watches the class attributes with these full names. Closing `patches` puts them back."""

    def __init__(self, names: Collection[str], patches: ExitStack) -> None:
        self._names, self._patches = names, patches
        self._attributes: dict[str, tuple[type, _Before]] = {}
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
            cls not in self._held for cls, _ in self._attributes.values()
        ):
            self._look_for_instances(holder)

    def begin_second_replay(self) -> None:
        # A sandbox gives each run a class of its own, so there no instance will reach these.
        self._warm = True
        for name in self._writes:
            cls, before = self._attributes[name]
            self._uses[name] = _Use(before.value)
            # Past the metaclass, which may forbid it.
            assign = functools.partial(type.__setattr__, cls, name.rpartition(".")[2])
            self._patches.callback(assign, before.value)
            assign(self._uses[name])

    def findings(self) -> list[ReplayDivergence]:
        used = [name for name, use in self._uses.items() if use.is_used_as_state()]
        return [self._writes[name] for name in used if self._attributes[name][0] in self._held]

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
                is_new = owner == full_name(cls) and attribute in vars(cls) and name not in self._attributes
                if is_new and not is_class_variable(cls, attribute):
                    container = vars(cls)[attribute]
                    self._attributes[name] = cls, _Before(container, sketch(container), encoded(container))

    def _after_line(self, location: str | None, frame: FrameType, returned: object) -> None:
        for value in list(frame.f_locals.values()):
            self._watch(type(value).__mro__)
        for name, (_, one) in self._attributes.items():
            if name not in self._writes and location and sketch(one.value) != one.sketch:
                finding = self._finding(name, location)
                self._writes[name] = finding.with_values(one.contents, encoded(one.value))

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


def _entries(namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in list(namespace.items()):
        is_dunder = not isinstance(name, str) or name.startswith("__")
        if not is_dunder and not issubclass(type(value), ModuleType):
            yield name, value
