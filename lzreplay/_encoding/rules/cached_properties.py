"""Tell a cached property that is only a cache from one that is state.

A cached value is left out if the property gives it again, on a copy of the object. Otherwise it was
changed, has gone stale, or came from outside, and it counts like any attribute.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from blake3 import blake3

from lzreplay._encoding.rules.gaps import note_gap
from lzreplay._encoding.rules.harmless_copies import Mould, leaving_no_trace
from lzreplay._encoding.wire.terms import class_name
from lzreplay.errors import ReplayEncodingError

VERDICTS_KEPT = 2**15


class _BeingJudged(threading.local):
    def __init__(self) -> None:
        self.ids: set[int] = set()
        # Answers given within the outermost judgement, or each level of a tree would double the work.
        # Each keeps its instance alive, so that the id stays its own.
        self.answers: dict[int, tuple[list[str], object]] = {}


_being_judged = _BeingJudged()


def cached_property_names(cls: type) -> set[str]:
    members = {name: member for owner in reversed(cls.__mro__) for name, member in vars(owner).items()}
    return {
        name
        for name, member in members.items()
        if any(kind.__name__ == "cached_property" for kind in type(member).__mro__)
    }


class _Verdict(NamedTuple):
    # The digest of what each property gives again, or None if it gives nothing.
    given_again: dict[str, bytes | None]
    unreadable: set[str]
    # Kept alive, so that their ids in the verdict's key stay theirs.
    shared: list[object]


class CacheJudge:
    """Judges the instances of one class. A state that it has seen before costs no second call."""

    def __init__(self, is_resource: Callable[[type], bool]) -> None:
        self._is_resource = is_resource
        self._verdicts: dict[tuple[object, ...], _Verdict] = {}

    def names_to_leave_out(self, instance: object, state: dict[str, Any], names: frozenset[str]) -> list[str]:
        """`names` are the attributes in `state` that cached properties have filled."""
        # A value that leads back to its owner is asked about again, and then turns out to be a cycle.
        being_judged = _being_judged.ids
        if id(instance) in being_judged:
            return []
        if known := _being_judged.answers.get(id(instance)):
            return [name for name in known[0] if name in names]
        filled = {name: state[name] for name in names if not self._is_resource(type(state[name]))}
        if not filled:
            return list(names)
        being_judged.add(id(instance))
        try:
            given_again, unreadable, _ = self._verdict(instance, state, filled)
            counted = {name for name, again in given_again.items() if again != digest_if_any(filled[name])}
        finally:
            being_judged.discard(id(instance))
            if not being_judged:
                _being_judged.answers.clear()
        for name in unreadable:
            note_gap(f"{class_name(type(instance))}.{name}")
        left_out = list(names - counted)
        if being_judged:
            _being_judged.answers[id(instance)] = left_out, instance
        return left_out

    def _verdict(self, instance: object, state: dict[str, Any], filled: dict[str, Any]) -> _Verdict:
        try:
            mould = Mould(state, self._is_resource)
        except Exception:
            return self._judge(instance, filled, [])
        key = blake3(mould.data).digest(), *map(id, mould.shared)
        if (verdict := self._verdicts.get(key)) is None:
            if len(self._verdicts) >= VERDICTS_KEPT:
                self._verdicts.clear()
            verdict = self._verdicts[key] = self._judge(instance, filled, mould.shared)
        return verdict

    def _judge(self, instance: object, filled: dict[str, Any], shared: list[object]) -> _Verdict:
        unreadable = {name for name, value in filled.items() if digest_if_any(value) is None}
        given_again = {name: self._given_again(instance, name, filled) for name in filled.keys() - unreadable}
        return _Verdict(given_again, unreadable, shared)

    def _given_again(self, instance: object, name: str, filled: dict[str, Any]) -> bytes | None:
        """The other cached values stay as they are, so that one made from a stale one is still a cache."""
        with suppress(Exception, SystemExit), leaving_no_trace():
            twin, copies = Mould((instance, filled), self._is_resource).cast()
            if twin is not instance and type(twin) is type(instance):
                for other, value in copies.items():
                    object.__setattr__(twin, other, value)
                object.__delattr__(twin, name)
                return digest_if_any(getattr(twin, name))
        return None


def digest_if_any(value: object) -> bytes | None:
    from lzreplay._encoding.encoder import self_contained_bytes

    try:
        return blake3(self_contained_bytes(value)).digest()
    except ReplayEncodingError:
        return None
