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

from lzreplay.encoding import frames, tree
from lzreplay.encoding.definition import Containers
from lzreplay.encoding.forms import CONTAINERS, Change, Form, Items, Name, Pairs, Refusal
from lzreplay.encoding.packing import NOT_PLAIN, canonical_if_plain, pack
from lzreplay.encoding.registry import old_name
from lzreplay.encoding.rules import PLANS, Plan, describe
from lzreplay.encoding.watch import FENCE, Watch

GIVES_UP = (Refusal, RecursionError)
QUICK_DEPTH = 48
CONSTANTS_KEPT = 4096
BYTES_PER_STEP = 512
# Their strict pack is canonical. That of a float is not, because of NaN.
SCALARS = frozenset({type(None), bool, int, str, bytes})
PLAIN = SCALARS | {float, list, dict}

kind = cache(frames.kind)
OBJECT = frames.array_head(3) + kind("object")


class Writer:
    def __init__(self, containers: Containers, old_names: Mapping[str, str]) -> None:
        self._containers, self.old_names = containers, old_names
        # Up to this size, the containers write a value just as its canonical bytes.
        self._inline_bytes = tree.INLINE_BYTES if containers is tree else sys.maxsize
        # Enum members and zones, by id. An entry keeps its value alive, so that the id stays its own.
        self._constants: dict[int, tuple[bytes, object]] = {}

    def scalar(self, value: object) -> bytes | None:
        """The bytes of an ordinary short scalar, which needs no watch."""
        if type(value) not in SCALARS:
            return None
        try:
            encoded = pack(value)
        except NOT_PLAIN:
            return None
        return encoded if len(encoded) <= self._inline_bytes else None

    def value(self, value: Any, watch: Watch, depth: int) -> bytes:
        cls = type(value)
        if cls in SCALARS:
            try:
                encoded = pack(value)
            except OverflowError:
                return self._form(describe(value), watch, depth)
            except UnicodeEncodeError:
                encoded = frames.text(value)
            if len(encoded) <= self._inline_bytes:
                return encoded
            watch.work += len(encoded) // BYTES_PER_STEP
            return self._containers.leaf(encoded)
        if cls is float:
            return pack(value) if value == value else frames.NAN
        if depth > QUICK_DEPTH:
            raise RecursionError
        if cls is dict or cls is list:
            return self._plain(value, watch) or self._built_in(value, watch, depth)
        if cls is Form:
            return self._form(value, watch, depth)
        if cls in CONTAINERS:
            return self._part(value, watch, depth)
        if cls is Name:
            return self.value(old_name(value, self.old_names) if self.old_names else str(value), watch, depth)
        return self._described(value, PLANS[cls], watch, depth)

    def _plain(self, value: Any, watch: Watch) -> bytes | None:
        # A failed pack costs as much as several members, so look at one of them first.
        for first in value.values() if type(value) is dict else value:
            if type(first) not in PLAIN or len(value) > self._inline_bytes:
                return None
            break
        try:
            packed = pack(value)
        except NOT_PLAIN:
            return None
        if len(packed) > self._inline_bytes or not (encoded := canonical_if_plain(value, packed)):
            return None
        watch.plain.append(value)
        watch.packs.append(packed)
        return encoded

    def _built_in(self, value: Any, watch: Watch, depth: int) -> bytes:
        if type(value) is dict:
            watch.hold_dict(value)
            return self._mapping(value, value.values(), watch, depth)
        watch.holders += value, FENCE
        return self._array([], value, watch, depth)

    def _part(self, part: Any, watch: Watch, depth: int) -> bytes:
        cls = type(part)
        if cls is Items:
            return self._array([], part, watch, depth)
        keys, values = part if cls is Pairs else (part, part.values())
        return self._mapping(keys, values, watch, depth)

    def _form(self, form: Form, watch: Watch, depth: int) -> bytes:
        return self._array([kind(form[0])], form[1:], watch, depth)

    def _array(self, members: list[bytes], values: Iterable[Any], watch: Watch, depth: int) -> bytes:
        for member in values:
            members.append(self.value(member, watch, depth + 1))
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
        if plan.simple_name and not self.old_names and (encoded := self._simple(value, plan, watch, depth)):
            return encoded
        if isinstance(value, (Enum, tzinfo)) and (encoded := self._constant(value, plan)):
            return encoded
        change = plan.change
        if change is Change.NEVER:
            watch = Watch()
        elif change is Change.ANYHOW:
            watch.blind = True
        elif change is Change.MEMBERS:
            _hold(value, plan, watch)
        return self.value(describe(value), watch, depth)

    def _simple(self, value: Any, plan: Plan, watch: Watch, depth: int) -> bytes | None:
        layout: Any = plan.layout
        state = layout.read_dict(value)
        if type(state) is not dict or not layout.skipped.isdisjoint(state) or plan.change is Change.ANYHOW:
            return None
        watch.holders.append(value)
        name, body = pack(plan.simple_name), self.value(state, watch, depth + 1)
        encoded = OBJECT + name + body
        if len(encoded) <= self._inline_bytes:
            return encoded
        return self._containers.array([kind("object"), name, body])

    def _constant(self, value: Any, plan: Plan) -> bytes | None:
        if known := self._constants.get(id(value)):
            return known[0]
        if plan.layout or plan.change is Change.ANYHOW:
            return None
        parts = Watch()
        encoded = self.value(describe(value), parts, QUICK_DEPTH // 2)
        if parts.sealed():
            return None
        if len(self._constants) >= CONSTANTS_KEPT:
            self._constants.clear()
        self._constants[id(value)] = encoded, value
        return encoded


def _hold(value: Any, plan: Plan, watch: Watch) -> None:
    if isinstance(value, dict):
        watch.hold_dict(value)
    else:
        watch.holders += value, FENCE
    if plan.layout:
        dicts = plan.layout.dicts(value)
        watch.blind |= dicts is None
        for mapping in dicts or ():
            watch.hold_dict(mapping)
