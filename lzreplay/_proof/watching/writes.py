"""Watch the one place that a finding names, and note each line after which it holds another value.

The subject's `observe` is never called between lines, since it may take a lock or change something.
Where it chooses the labels, the attributes that could be behind a label are all watched, and those
that end with the finding's value are reported.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from hashlib import blake2b
from itertools import islice

from lzreplay._base.user_code import is_user_class
from lzreplay._encoding import render
from lzreplay._proof.peeking import ABSENT, SMALL_OBJECTS, Route, attributes_of, encoded, size_of
from lzreplay._replay.fold import Fold

_UNCHANGING = (str, bytes, int, float, bool, type(None), Decimal, date)
_CONTAINERS = (dict, list, tuple)
_ATTRIBUTES_TRIED = 64
# A path leads to a small value, unless it stops at one that cannot be entered, such as a table.
_LARGE_VALUES_BYTES = 2**24
_LOST = "lost"


@dataclass(frozen=True, slots=True)
class TraceStep:
    """One thing that happened in a traced event.

    | Kind | `name` | Meaning |
    |---|---|---|
    | `call`, `line` | The function | It was called from outside, or first ran a line, `offset` lines down. |
    | `read` | The input | It was read. |
    | `cell`, `local` | The attribute or variable | It got a new value. |
    | `write`, `near` | The route | The place of `label`, or something that holds it, got a new value. |
    | `named`, `alike` | The route | It is the place of `label`, or only ends with the same value. |
    """

    seq: int
    kind: str
    name: str
    location: str
    digest: str | None = None
    label: str | None = None
    offset: int = 0


@dataclass(frozen=True)
class ValuePlace:
    """Where a value differs. `path` starts after the label, and is None if it is unknown.

    `shown` is the value that the traced side ends with. Under `presence`, one side has none.
    """

    label: str
    path: str | None
    shown: str | None
    presence: bool


@dataclass
class Allowance:
    """How many more bytes of large values a trial may encode. A write that goes unseen has no line."""

    left_bytes: int = _LARGE_VALUES_BYTES


class PlaceWatch:
    """Follows one place through one event, and adds to `steps`."""

    def __init__(
        self, place: ValuePlace, seq: int, holder: object, steps: list[TraceStep], allowance: Allowance
    ) -> None:
        self._place, self._seq, self._steps, self._allowance = place, seq, steps, allowance
        self._routes: dict[str, Route] = {}
        self._root = self._take(holder)
        self._marks = {route: mark for route, mark, _ in self._look(self._root)}
        # An immutable subject is replaced, so the line is the first at which its like held the value.
        self._first_seen: dict[tuple[type, str, str], str | None] = {}

    def after_line(self, location: str | None, variables: Iterable[object]) -> None:
        for route, mark, exact in self._look(self._root):
            self._note(route, mark, exact, location)
        for value in variables:
            is_like = type(value) is type(self._root) or self._root is None
            if is_like and value is not self._root and value is not None:
                for route, mark, _ in self._look(value):
                    self._first_seen.setdefault((type(value), route, mark), location)

    def finish(self, holder: object) -> None:
        root, place = self._take(holder), self._place
        for route, mark, exact in self._look(root):
            replaced = root is not self._root
            self._note(
                route, mark, exact, self._first_seen.get((type(root), route, mark)) if replaced else None
            )
        for route, named in self._candidates(root):
            value, exact = self._routes[route].follow(root)
            is_own = named and not self._observes
            if is_own or (named and not exact) or (exact and _shown(value) == place.shown):
                self._steps.append(
                    TraceStep(self._seq, "named" if named else "alike", route, "", label=place.label)
                )

    def _take(self, holder: object) -> object:
        """Learn what kind of subject it is, and return the object that holds its state."""
        self._folded, self._observes = type(holder) is Fold, hasattr(type(holder), "observe")
        return holder.state if type(holder) is Fold else holder

    def _note(self, route: str, mark: str, exact: bool, location: str | None) -> None:
        if mark != self._marks.get(route, ""):
            self._marks[route] = mark
            where = location if location and mark != _LOST else ""
            self._steps.append(
                TraceStep(self._seq, "write" if exact else "near", route, where, mark, self._place.label)
            )

    def _look(self, root: object) -> Iterator[tuple[str, str, bool]]:
        """Each route, a mark that changes with the value there, and whether the route reached its end."""
        for path, named in self._candidates(root):
            route = self._routes.get(path) or self._routes.setdefault(path, Route(path))
            value, exact = route.follow(root)
            if exact or named:
                yield path, self._mark(value, exact, named), exact

    def _candidates(self, root: object) -> Iterator[tuple[str, bool]]:
        """The routes that may lead to the place, and whether each goes by the label."""
        label, path = self._place.label, self._place.path or ""
        if self._folded and label == "state":
            yield path, True
        elif type(root) is dict:
            yield f"[{label!r}]{path}", True
        elif type(root) not in (*_UNCHANGING, *_CONTAINERS):
            if not self._observes:
                yield f".{label}{path}", True
                return
            members = attributes_of(root)
            for name in (label, f"_{label}"):
                if name in members or f".{name}{path}" in self._routes:
                    yield f".{name}{path}", True
            for name, member in islice(members.items(), _ATTRIBUTES_TRIED):
                if issubclass(type(member), dict):
                    yield f".{name}[{label!r}]{path}", True
                elif is_user_class(type(member)):
                    yield f".{name}.{label}{path}", True
                if name not in (label, f"_{label}"):
                    yield f".{name}{path}", False

    def _mark(self, value: object, exact: bool, named: bool) -> str:
        if value is ABSENT:
            return ""
        if exact and self._place.presence:
            return "present"
        # Had both sides one sort of container here, the path would go on.
        if exact and type(value) in _CONTAINERS and self._place.path is not None:
            return type(value).__name__
        is_large = type(value) not in _UNCHANGING and size_of(value) > SMALL_OBJECTS
        if is_large and (not named or self._allowance.left_bytes <= 0):
            return _LOST
        return digest_of(value, self._allowance if is_large else None) or _LOST


def digest_of(value: object, allowance: Allowance | None = None) -> str | None:
    data = encoded(value)
    if data and allowance:
        allowance.left_bytes -= len(data)
    return blake2b(data, digest_size=16).hexdigest() if data else None


def _shown(value: object) -> str | None:
    if value is ABSENT:
        return None
    return render(data) if (data := encoded(value)) else ""
