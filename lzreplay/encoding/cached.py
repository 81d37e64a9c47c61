"""Tell a cached property that is only a cache from one that is state.

A cached value is left out if the property gives it again, on a copy of the object. Otherwise it was
changed, has gone stale, or came from outside, and it counts like any attribute.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from blake3 import blake3

from lzreplay.encoding.forms import class_name
from lzreplay.encoding.gaps import note_gap
from lzreplay.encoding.twins import Mould, leaving_no_trace
from lzreplay.errors import ReplayEncodingError

VERDICTS_KEPT = 2**15


class _BeingJudged(threading.local):
    def __init__(self) -> None:
        self.ids: set[int] = set()


_being_judged = _BeingJudged()


def cached_property_names(cls: type) -> set[str]:
    members = {name: member for owner in reversed(cls.__mro__) for name, member in vars(owner).items()}
    return {
        name
        for name, member in members.items()
        if any(kind.__name__ == "cached_property" for kind in type(member).__mro__)
    }


class _Verdict(NamedTuple):
    caches: set[str]
    unreadable: set[str]
    # Kept alive, so that their ids in the verdict's key stay theirs.
    shared: list[object]


class CacheJudge:
    """Judges the instances of one class. A state that it has seen before costs no second call."""

    def __init__(self, is_resource: Callable[[type], bool]) -> None:
        self._is_resource = is_resource
        self._verdicts: dict[tuple[object, ...], _Verdict] = {}

    def names_to_leave_out(self, instance: object, filled: dict[str, Any]) -> set[str]:
        """`filled` holds the values that the instance has cached."""
        # A value that leads back to its owner is asked about again, and then turns out to be a cycle.
        if id(instance) in _being_judged.ids:
            return set()
        resources = {name for name, value in filled.items() if self._is_resource(type(value))}
        if len(resources) == len(filled):
            return resources
        _being_judged.ids.add(id(instance))
        try:
            verdict = self._verdict(instance, filled)
        finally:
            _being_judged.ids.discard(id(instance))
        for name in verdict.unreadable - resources:
            note_gap(f"{class_name(type(instance))}.{name}")
        return verdict.caches | verdict.unreadable

    def _verdict(self, instance: object, filled: dict[str, Any]) -> _Verdict:
        try:
            mould = Mould((instance, filled), self._is_resource)
        except Exception:
            return _Verdict(set(), {name for name in filled if _encoded(filled[name]) is None}, [])
        key = blake3(mould.data).digest(), *map(id, mould.shared)
        if verdict := self._verdicts.get(key):
            return verdict
        verdict = _Verdict(set(), set(), mould.shared)
        for name, value in filled.items():
            if (encoded := _encoded(value)) is None:
                verdict.unreadable.add(name)
            elif _given_again(instance, name, mould) == encoded:
                verdict.caches.add(name)
        if len(self._verdicts) >= VERDICTS_KEPT:
            self._verdicts.clear()
        self._verdicts[key] = verdict
        return verdict


def _given_again(instance: object, name: str, mould: Mould) -> bytes | None:
    """The other cached values stay as they are, so that one made from a stale one is still a cache."""
    with suppress(Exception, SystemExit), leaving_no_trace():
        twin, filled = mould.cast()
        if twin is not instance and type(twin) is type(instance):
            for other, value in filled.items():
                object.__setattr__(twin, other, value)
            object.__delattr__(twin, name)
            return _encoded(getattr(twin, name))
    return None


def _encoded(value: object) -> bytes | None:
    from lzreplay.encoding.encoder import canonical_bytes

    try:
        return canonical_bytes(value)
    except ReplayEncodingError:
        return None
