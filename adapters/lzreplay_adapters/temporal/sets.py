"""A set is sent as a list in no fixed order. Find where one was sent, and sort that list alone."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lzreplay import canonical_bytes
from lzreplay_adapters.temporal.state import PLAIN, parts_of

# The keys and indexes that lead to a part of a value. None stands for each member of a set.
Path = tuple[object, ...]

_DEEPEST = 50
_SET_MARK = "in any order"


@dataclass(frozen=True)
class SentSet:
    """`path` starts at a command's field and follows the Python value. `members` is as converted."""

    path: Path
    members: list[Any]


def sets_in(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """The sets in a value that the workflow sends, inner ones first."""
    if type(value) in PLAIN or len(path) > _DEEPEST:
        return
    if isinstance(value, list | tuple | set | frozenset | deque):
        members: Any = enumerate(value)
    else:
        members = (value if isinstance(value, dict) else parts_of(value)).items()
    for key, member in members:
        if type(member) not in PLAIN:
            yield from sets_in(member, (*path, key))
    if isinstance(value, set | frozenset) and len(value) > 1:
        yield path, value


def places_of(sets: Sequence[SentSet], field: str, value: Any) -> set[Path]:
    """Where the sets lie in `value`, the converted form of that field."""
    lists = dict(_lists(value, (field,)))
    places = set()
    for sent in (one for one in sets if one.path[0] == field):
        members = _without_order(sent.members)
        if sent.path in lists and _without_order(lists[sent.path]) == members:
            places.add(sent.path)
            continue
        # The converter has renamed or moved it, but only within its own payload.
        payload = sent.path[:2]
        places |= {
            path
            for path, candidate in lists.items()
            if path[: len(payload)] == payload
            and len(candidate) == len(sent.members)
            and _without_order(candidate) == members
        }
    return {tuple(None if path[:at] in places else key for at, key in enumerate(path)) for path in places}


def sorted_at(places: set[Path], value: Any, path: Path, *, marked: bool) -> Any:
    """`value` with the lists at those places sorted. `marked` keeps each apart from a list in that order."""
    inner = partial(sorted_at, places, marked=marked)
    if isinstance(value, dict):
        return {key: inner(member, (*path, key)) for key, member in value.items()}
    if not isinstance(value, list):
        return value
    if path in places:
        members = sorted((inner(member, (*path, None)) for member in value), key=canonical_bytes)
        return {_SET_MARK: members} if marked else members
    return [inner(member, (*path, at)) for at, member in enumerate(value)]


def _lists(value: Any, path: Path) -> Iterator[tuple[Path, list[Any]]]:
    if isinstance(value, list):
        yield path, value
    if isinstance(value, list | dict):
        for key, member in enumerate(value) if isinstance(value, list) else value.items():
            yield from _lists(member, (*path, key))


def _without_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_order(member) for key, member in value.items()}
    return sorted(map(_without_order, value), key=canonical_bytes) if isinstance(value, list) else value
