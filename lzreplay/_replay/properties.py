"""Read what a subject works out from its state: the names given to `--observe`, and its public properties."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import cached_property
from heapq import heappop, heappush
from itertools import count, islice
from numbers import Number
from typing import TYPE_CHECKING, Any

from lzreplay._base.patches import set_for_now
from lzreplay._base.user_code import format_location, is_user_class
from lzreplay._encoding import Encoder
from lzreplay._encoding.paths import Patterns, after, picking
from lzreplay._encoding.reading.decoding import lazily
from lzreplay._encoding.reading.difference import key_step
from lzreplay._encoding.rules.registry import ClassCache
from lzreplay._replay.fold import Fold
from lzreplay.errors import ReplayEncodingError, ReplayProofError, ReplaySubjectError, ReplayUsageError

if TYPE_CHECKING:
    from lzreplay._replay.run import Cells, Run

# A generator may have no end.
_MOST_ITEMS = 100_000
_ABSENT = object()
_LEAVES = frozenset({type(None), bool, int, float, str, bytes})
_PLAIN = (type(None), str, bytes, Number, Enum, date, time, timedelta)
# A larger container on a class is a table, which is not worth encoding for each stream.
_MOST_ITEMS_OF_A_DEFAULT = 32

Await = Callable[[Any], Any]
# The way to an object within the state. It sorts alike whatever the order of a dict or a set.
_Path = tuple[bytes, ...]


class _NoAnswer(str):
    """Stands for a value that could not be worked out. A total of no lines may raise, and is no fault."""


def with_observed(run: "Run", subject: object, names: Sequence[str], cells: "Cells") -> "Cells":
    """The cells, and those that `--observe` adds."""
    more = {}
    for name in names:
        has_it, value = (True, cells[name]) if name in cells else _read(run, _state_of(subject), name)
        if has_it:
            more[name] = str(value) if isinstance(value, _NoAnswer) else value
        if has_it and not isinstance(value, _NoAnswer):
            run.note("observed", [name])
    return {**cells, **more}


def read_properties(run: "Run", subject: object, cells: "Cells") -> None:
    """Fill the run's facts. The objects within the state have one label for each class, as in `Line.tax`."""
    state, facts = _state_of(subject), run.facts
    facts.final = run.place

    def keep(label: str, location: str | None, value: object) -> None:
        if location:
            facts.lines[label, run.place[0]] = location
        kept = run.without_ignored({label: value})
        facts.properties |= {label: run.encoder.encode(value) for label, value in kept.items()}

    for name, location in _PUBLIC_PROPERTIES[type(state)].items():
        if name not in cells:
            keep(name, location, _property(run, name, state, name)[1])
    for cls, objects in _objects_with_properties(run, cells).items():
        within = [(path, one) for path, one in objects if one is not state]
        for name, location in _PUBLIC_PROPERTIES[cls].items() if within else ():
            label = f"{run.recorded_name(cls)}.{name}"
            values = [(path, *_property(run, label, one, name)) for path, one in within]
            # Only members of a set that encode alike share a path.
            keep(label, location, [value for *_, value in sorted(values, key=lambda one: one[:2])])


def read_defaults(run: "Run", subject: object) -> bool:
    """Fill the run's facts, and say whether there was a state yet to read them from."""
    state = _state_of(subject)
    for name, value in _DEFAULTS[type(state)].items():
        with suppress(ReplayEncodingError):
            run.facts.defaults[name] = run.encoder.encode(value)
    return state is not None


def _property(run: "Run", label: str, holder: object, name: str) -> tuple[bytes, object]:
    """Bytes to sort by, and the value. Where there is none to compare, it is text that says why."""
    try:
        value = _read(run, holder, name)[1]
        value = str(value) if isinstance(value, _NoAnswer) else value
        return run.encoder.encode(run.without_ignored({label: value})), value
    except (ReplayEncodingError, ReplaySubjectError):
        run.note("unobserved", [f"the property {type(holder).__name__}.{name}"])
        return b"", "<a value with no encoding>"


def _state_of(subject: object) -> object:
    return subject.state if isinstance(subject, Fold) else subject


def _read(run: "Run", holder: object, name: str) -> Any:
    return run.calling(lambda: _read_member(holder, name, run.awaited))


def _read_member(subject: object, name: str, awaited: Await) -> tuple[bool, object]:
    """Whether the subject has that property, attribute or method without arguments, and its value."""
    member = inspect.getattr_static(subject, name, _ABSENT)
    if member is _ABSENT:
        return False, None
    try:
        with _caching_nothing(subject):
            value = getattr(subject, name)
            if inspect.ismethod(value) or isinstance(member, staticmethod):
                _refuse_arguments(name, value)
                value = value()
            if inspect.isawaitable(value):
                value = awaited(value)
            return True, list(islice(value, _MOST_ITEMS)) if _is_lazy(value) else value
    except ReplayProofError:
        raise
    except Exception as error:
        return True, _NoAnswer(f"<raised {type(error).__name__}>")


def _is_lazy(value: object) -> bool:
    return isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools")


def _objects_with_properties(run: "Run", cells: "Cells") -> dict[type, list[tuple[_Path, object]]]:
    """By class, the user's objects that have public properties and are not ignored, in order of path."""
    found: dict[type, list[tuple[_Path, object]]] = {}
    rules, serial, seen = run.plan.rules, count(), dict[int, object]()
    pending: list[tuple[_Path, int, object, Patterns]] = []
    for label, value in cells.items():
        root = run.encoder.encode(rules.old_label(label) or label)
        heappush(pending, ((root,), next(serial), value, rules.ignoring(label, run.facts.type)))
    while pending:
        path, _, value, ignoring = heappop(pending)
        if isinstance(value, type) or id(value) in seen or picking(ignoring):
            continue
        seen[id(value)] = value
        if is_user_class(type(value)) and _PUBLIC_PROPERTIES[type(value)]:
            found.setdefault(type(value), []).append((path, value))
        for order, step, member in _members(value, run.encoder):
            heappush(pending, ((*path, order), next(serial), member, ignoring and after(ignoring, step)))
    return found


def _members(value: object, encoder: Encoder) -> Iterator[tuple[bytes, str, object]]:
    """Each that may hold an object, after bytes to sort it by and the step that a selector takes to it."""

    def keyed(key: object, brackets: str) -> tuple[bytes, str]:
        # What an object's own encoder leaves out may have no encoding.
        with suppress(ReplayEncodingError):
            return (encoded := encoder.encode(key)), brackets.replace("*", key_step(lazily(encoded))[1:-1])
        return b"", brackets

    if isinstance(value, dict):
        for key, member in dict.items(value):
            yield from ((*keyed(key, "[*]"), one) for one in (key, member) if type(one) not in _LEAVES)
    elif isinstance(value, set | frozenset):
        yield from ((*keyed(one, "{*}"), one) for one in value if type(one) not in _LEAVES)
    elif isinstance(value, list | tuple | deque):
        fields = getattr(value, "_fields", None)
        for index, one in enumerate(value):
            if type(one) not in _LEAVES:
                yield index.to_bytes(8), f".{fields[index]}" if fields else f"[{index}]", one
    if is_user_class(type(value)):
        # An object that has an encoder of its own may have no attributes to read.
        with suppress(ReplayEncodingError):
            for name, one in encoder.attributes(value).items():
                if type(one) not in _LEAVES:
                    yield f".{name}".encode(errors="replace"), f".{name}", one


@contextmanager
def _caching_nothing(subject: object) -> Iterator[None]:
    """Keep a read from filling any cache, which would be stale at the next read and hide a change."""
    usual = cached_property.__get__

    def get(member: cached_property[Any], instance: object, owner: type | None = None) -> Any:
        is_users = instance is not None and is_user_class(type(instance))
        return member.func(instance) if is_users else usual(member, instance, owner)

    attributes = getattr(subject, "__dict__", {})
    before = dict(attributes)
    with ExitStack() as patches:
        set_for_now(patches, cached_property, "__get__", get)
        try:
            yield
        finally:
            attributes.clear()
            attributes.update(before)


def _refuse_arguments(name: str, method: Callable[..., object]) -> None:
    try:
        inspect.signature(method).bind()
    except TypeError:
        raise ReplayUsageError(f"--observe {name}: that method takes arguments") from None


def _names_defined_by_the_user(cls: type) -> set[str]:
    return {name for base in cls.__mro__ if is_user_class(base) for name in vars(base)}


def _public_properties(cls: type) -> Iterator[tuple[str, str | None]]:
    for name in sorted(_names_defined_by_the_user(cls)):
        member = inspect.getattr_static(cls, name, None)
        getter = member.func if isinstance(member, cached_property) else getattr(member, "fget", None)
        if getter and not name.startswith("_"):
            code = getattr(inspect.unwrap(getter), "__code__", None)
            yield name, format_location(code.co_filename, code.co_firstlineno) if code else None


def _defaults(cls: type) -> dict[str, object]:
    names = _names_defined_by_the_user(cls)
    members = {name: inspect.getattr_static(cls, name) for name in names if not name.startswith("__")}
    return {name: member for name, member in members.items() if _is_plain(member)}


def _is_plain(value: Any) -> bool:
    if type(value) not in (list, tuple, set, frozenset, dict):
        return issubclass(type(value), _PLAIN)
    members = [*value, *value.values()] if isinstance(value, dict) else value
    return len(value) <= _MOST_ITEMS_OF_A_DEFAULT and all(issubclass(type(one), _PLAIN) for one in members)


_DEFAULTS = ClassCache(_defaults)
# For each class, the public properties that the user's code defines, each with its `file:line`.
_PUBLIC_PROPERTIES = ClassCache(lambda cls: dict(_public_properties(cls)))
