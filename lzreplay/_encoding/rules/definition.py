"""The plain definition of canonical bytes and digests, which every faster path must agree with."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Protocol

from blake3 import blake3

from lzreplay._encoding.reading.rendering import render
from lzreplay._encoding.rules.registry import old_name
from lzreplay._encoding.rules.rulebook import CURRENT, RULEBOOKS, Rulebook
from lzreplay._encoding.wire import hash_tree as tree
from lzreplay._encoding.wire import messagepack as frames
from lzreplay._encoding.wire.terms import (
    CONTAINERS,
    CONTENTS,
    LEAVE_OUT,
    Fields,
    Form,
    Items,
    Name,
    Pairs,
    Refusal,
)

SCHEMES = {version: f"lzreplay-blake3-tree-{version}" for version in RULEBOOKS}
DIGEST_BYTES = 16
FLATTEN = "Observe it in a flatter shape, such as a list of its nodes."
NO_NAMES: Mapping[str, str] = MappingProxyType({})


class Containers(Protocol):
    """`frames` writes containers out whole, and `tree` summarizes them."""

    def leaf(self, encoded: bytes) -> bytes: ...

    def array(self, members: list[bytes]) -> bytes: ...

    def mapping(self, entries: list[tuple[bytes, bytes]]) -> bytes: ...


def defined_bytes(value: object) -> bytes:
    return write(value, frames)


def defined_digest(value: object) -> str:
    return blake3(write(value, tree)).hexdigest()


def cell_digest(value: object, key: bytes, old_names: Mapping[str, str] = NO_NAMES) -> bytes:
    """The digest that a fingerprint stores for one observed value."""
    return blake3(write(value, tree, old_names), key=key).digest(DIGEST_BYTES)


def write(
    value: object, containers: Containers, old_names: Mapping[str, str] = NO_NAMES, rules: Rulebook = CURRENT
) -> bytes:
    try:
        return _Walk(containers, old_names, rules).value(value, 0)
    except Refusal as refusal:
        raise refusal.explained() from refusal.__cause__
    except RecursionError:
        reason = "it is nested deeper than the interpreter's recursion limit leaves room for"
        raise Refusal(value, reason, FLATTEN).explained() from None


def _too_deep(value: object) -> Refusal:
    limit = frames.MAX_DEPTH
    reason = f"it is nested deeper than the limit of {limit} lists and dicts, or {limit // 2} objects"
    return Refusal(value, reason, FLATTEN)


class _Walk:
    def __init__(self, containers: Containers, old_names: Mapping[str, str], rules: Rulebook) -> None:
        self._containers, self._old_names, self._rules = containers, old_names, rules
        self._open: set[int] = set()

    def value(self, value: Any, depth: int) -> bytes:
        if (leaf := self._leaf(value)) is not None:
            return leaf
        if depth >= frames.MAX_DEPTH:
            raise _too_deep(value)
        identity = id(value)
        if identity in self._open:
            raise Refusal(
                value,
                "it contains itself",
                f"{LEAVE_OUT}, keep an id in place of the reference back, or drop that reference with "
                "lzreplay.register_encoder.",
            )
        self._open.add(identity)
        cls, shape = type(value), value
        while cls not in CONTAINERS and (leaf := self._leaf(shape)) is None:
            shape = self._rules.describe(shape)
            cls = type(shape)
        if cls is Form:
            members = [frames.kind(shape[0])]
            for part in shape[1:]:
                members.append(self.value(part, depth + 1))
            leaf = self._containers.array(members)
        elif cls is list or cls is Items:
            leaf = self._list(shape, depth + 1)
        elif leaf is None:
            pairs = zip(*shape, strict=True) if cls is Pairs else list(shape.items())
            leaf = self._mapping(pairs, cls is Fields, depth + 1)
        self._open.remove(identity)
        return leaf

    def _leaf(self, value: Any) -> bytes | None:
        cls = type(value)
        if cls is str or cls is Name:
            encoded = frames.text(old_name(value, self._old_names) if cls is Name else value)
        elif cls is bytes:
            encoded = frames.binary(value)
        elif cls is int and value in frames.INTEGERS:
            encoded = frames.integer(value)
        elif cls is float:
            encoded = frames.real(value)
        elif cls is bool:
            encoded = frames.TRUE if value else frames.FALSE
        elif value is None:
            encoded = frames.NIL
        else:
            return None
        return self._containers.leaf(encoded)

    def _list(self, values: list[Any], depth: int) -> bytes:
        members: list[bytes] = []
        try:
            for member in values:
                members.append(self.value(member, depth))
        except Refusal as refusal:
            refusal.steps.append(f"[{len(members)}]")
            raise
        return self._containers.array(members)

    def _mapping(self, pairs: Iterable[tuple[Any, Any]], named: bool, depth: int) -> bytes:
        entries = []
        for key, member in pairs:
            encoded_key = None
            try:
                encoded_key = self.value(key, depth)
                entries.append((encoded_key, self.value(member, depth)))
            except Refusal as refusal:
                if encoded_key is None:
                    refusal.steps.append("{...}")
                elif not named:
                    refusal.steps.append(f"[{render(write(key, frames), 60)}]")
                elif key != CONTENTS:
                    refusal.steps.append(f".{key}")
                raise
        return self._containers.mapping(entries)
