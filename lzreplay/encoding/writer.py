"""The quick way to the bytes that `definition` defines, noting on the way what could change later.

It handles what is common and explains nothing. On any of `GIVES_UP`, the caller asks the
definition, which gives either the bytes or the error with its path.
"""

import sys
from collections.abc import Iterable, Mapping
from datetime import tzinfo
from enum import Enum
from functools import cache
from typing import Any

from lzreplay.encoding import definition, frames, tree
from lzreplay.encoding.forms import Change, Fields, Form, Items, Name, Pairs, Refusal
from lzreplay.encoding.leaves import LEAVES
from lzreplay.encoding.packing import NOT_PLAIN, canonical_if_plain, pack, pack_known
from lzreplay.encoding.registry import old_name
from lzreplay.encoding.rules import CURRENT, Plan, Rulebook
from lzreplay.encoding.watch import FENCE, Watch

GIVES_UP = (Refusal, RecursionError)
QUICK_DEPTH = 48
ENTRIES_CACHED = 4096
BYTES_PER_STEP = 512
STEPS_PER_OBJECT = 4
# Their strict pack is canonical. That of a float is not, because of NaN.
SCALARS = frozenset({type(None), bool, int, str, bytes})
PLAIN = SCALARS | {float, list, dict}

kind = cache(frames.kind)
_OBJECT = frames.array_head(3) + kind("object")
_SET = frames.array_head(2) + kind("set")


class Writer:
    def __init__(
        self, containers: definition.Containers, old_names: Mapping[str, str], rules: Rulebook = CURRENT
    ) -> None:
        self._containers, self._old_names, self.rules = containers, old_names, rules
        # Up to this size, the containers write a value just as its canonical bytes.
        self._inline_bytes = tree.INLINE_BYTES if containers is tree else sys.maxsize
        # Enum members and zones, by id. An entry keeps its value alive, so that the id stays its own.
        self._constants: dict[int, tuple[bytes, object]] = {}
        # For a simple object's attribute names, each name and its bytes in canonical order.
        self._orders: dict[tuple[str, ...], list[tuple[str, bytes]]] = {}

    def write(self, value: object) -> bytes:
        try:
            return self.value(value, Watch(), 0)
        except GIVES_UP:
            pass
        return self.by_definition(value)

    def by_definition(self, value: object) -> bytes:
        return definition.write(value, self._containers, self._old_names, self.rules)

    def immutable(self, value: Any) -> bytes | None:
        """The bytes of a short value of a common immutable type, which needs no watch."""
        cls = type(value)
        if cls in SCALARS:
            try:
                encoded = pack_known(value)
            except NOT_PLAIN:
                return None
            return encoded if len(encoded) <= self._inline_bytes else None
        if cls is float:
            return pack_known(value) if value == value else frames.NAN
        if leaf := LEAVES[cls]:
            return leaf(value)
        known = self._constants.get(id(value))
        return known[0] if known else None

    def value(self, value: Any, watch: Watch, depth: int) -> bytes:
        return self.immutable(value) or self.other(value, watch, depth)

    def other(self, value: Any, watch: Watch, depth: int) -> bytes:
        """The bytes of a value that `immutable` has declined."""
        if depth > QUICK_DEPTH:
            raise RecursionError
        cls = type(value)
        if cls is list:
            if encoded := self._plain(value, value, watch):
                return encoded
            watch.holders += value, FENCE
            return self._array([], value, watch, depth)
        if cls is dict:
            if encoded := self._plain(value, value.values(), watch):
                return encoded
            watch.hold_dict(value)
            return self._mapping(value, value.values(), watch, depth)
        if cls is Form:
            return self._array([kind(value[0])], value[1:], watch, depth)
        if cls is Items:
            return self._array([], value, watch, depth)
        if cls is Fields:
            return self._mapping(value, value.values(), watch, depth)
        if cls is Pairs:
            return self._mapping(value.keys, value.values, watch, depth)
        if cls is Name:
            return self.value(old_name(value, self._old_names), watch, depth)
        if cls is str or cls is bytes:
            watch.work += len(value) // BYTES_PER_STEP
            return self._containers.leaf(frames.text(value) if cls is str else frames.binary(value))
        return self._described(value, self.rules.plans[cls], watch, depth)

    def _plain(self, value: Any, members: Iterable[Any], watch: Watch) -> bytes | None:
        # Looking at the members first is cheaper than a pack that fails.
        if len(value) > self._inline_bytes or not PLAIN.issuperset(map(type, members)):
            return None
        try:
            packed = pack(value)
        except (TypeError, OverflowError, BufferError, UnicodeError):
            return None
        except ValueError:
            # Too deep or cyclic, which packing each level in turn would be slow to find out again.
            raise RecursionError from None
        if len(packed) > self._inline_bytes or not (encoded := canonical_if_plain(value, packed)):
            return None
        watch.plain.append(value)
        watch.packs.append(packed)
        return encoded

    def _array(self, members: list[bytes], values: Iterable[Any], watch: Watch, depth: int) -> bytes:
        for member in values:
            members.append(self.immutable(member) or self.other(member, watch, depth + 1))
        watch.work += len(members)
        encoded = frames.array(members)
        return encoded if len(encoded) <= self._inline_bytes else self._containers.array(members)

    def _mapping(self, keys: Iterable[Any], values: Iterable[Any], watch: Watch, depth: int) -> bytes:
        entries, write = [], self.value
        for key, member in list(zip(keys, values, strict=True)):
            entries.append((write(key, watch, depth + 1), write(member, watch, depth + 1)))
        watch.work += len(entries)
        return self._containers.mapping(entries)

    def _described(self, value: Any, plan: Plan, watch: Watch, depth: int) -> bytes:
        change = plan.change
        watch.work += STEPS_PER_OBJECT
        if change is Change.MEMBERS:
            if plan.simple_name and (encoded := self._simple_object(value, plan, watch, depth)):
                return encoded
            _hold(value, plan, watch)
            if type(value) is set and (encoded := self._set_of_text(value)):
                return encoded
        elif change is Change.ANYHOW:
            watch.blind = True
        elif isinstance(value, (Enum, tzinfo)) and (encoded := self._constant(value, depth)):
            return encoded
        return self.value(self.rules.describe(value), Watch() if change is Change.NEVER else watch, depth)

    def _set_of_text(self, members: set[Any]) -> bytes | None:
        if len(members) > self._inline_bytes or not {str}.issuperset(map(type, members)):
            return None
        try:
            encoded = _SET + pack_known(dict.fromkeys(sorted(members)))
        except NOT_PLAIN:
            return None
        return encoded if len(encoded) <= self._inline_bytes else None

    def _simple_object(self, value: Any, plan: Plan, watch: Watch, depth: int) -> bytes | None:
        layout: Any = plan.layout
        state = layout.read_dict(value)
        if self._old_names or type(state) is not dict or not layout.skipped.isdisjoint(state):
            return None
        body = self._plain(state, state.values(), watch) or self._attributes(state, watch, depth + 1)
        if body is None:
            return None
        watch.holders.append(value)
        name = pack_known(plan.simple_name)
        encoded = _OBJECT + name + body
        if len(encoded) <= self._inline_bytes:
            return encoded
        return self._containers.array([kind("object"), name, body])

    def _attributes(self, state: dict[str, Any], watch: Watch, depth: int) -> bytes | None:
        if (order := self._orders.get(names := tuple(state))) is None:
            if not {str}.issuperset(map(type, names)):
                return None
            order = [(name, self.value(name, watch, depth)) for name in sorted(names)]
            _remember(self._orders, names, order)
        watch.hold_dict(state)
        watch.work += len(order)
        parts = [frames.map_head(len(order))]
        for name, key in order:
            parts += key, self.immutable(member := state[name]) or self.other(member, watch, depth + 1)
        encoded = b"".join(parts)
        if len(encoded) <= self._inline_bytes:
            return encoded
        return self._containers.mapping(list(zip(parts[1::2], parts[2::2], strict=True)))

    def _constant(self, value: Any, depth: int) -> bytes | None:
        parts = Watch()
        encoded = self.value(self.rules.describe(value), parts, depth)
        if parts.can_change():
            return None
        _remember(self._constants, id(value), (encoded, value))
        return encoded


def _remember(known: dict[Any, Any], key: object, entry: object) -> None:
    if len(known) >= ENTRIES_CACHED:
        known.clear()
    known[key] = entry


def _hold(value: Any, plan: Plan, watch: Watch) -> None:
    if issubclass(type(value), dict):
        watch.hold_dict(value)
    else:
        watch.holders += value, FENCE
    if plan.layout:
        dicts = plan.layout.dicts(value)
        watch.blind |= dicts is None
        for mapping in dicts or ():
            watch.hold_dict(mapping)
