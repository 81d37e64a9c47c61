"""The plain definition of canonical bytes and digests, which every faster path must agree with."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Protocol

from blake3 import blake3

from lzreplay.encoding import frames, tree
from lzreplay.encoding.forms import CONTENTS, LEAVE_OUT, Fields, Form, Name, Pairs, Refusal
from lzreplay.encoding.rendering import render
from lzreplay.encoding.rules import describe
from lzreplay.errors import ReplayEncodingError

SCHEME = "lzreplay-blake3-tree-1"
DIGEST_BYTES = 16
NO_NAMES: Mapping[str, str] = MappingProxyType({})
PATH_STEPS_SHOWN = 24


class Containers(Protocol):
    """`frames` writes containers out whole, and `tree` summarizes them."""

    def array(self, members: list[bytes]) -> bytes: ...

    def mapping(self, entries: list[tuple[bytes, bytes]]) -> bytes: ...


def canonical_bytes(value: object) -> bytes:
    """The same bytes for the same value, in every process and on every platform."""
    return write(value, frames)


def canonical_digest(value: object) -> str:
    """A hash of the value, in hexadecimal. It has no key, so a small value can be guessed from it."""
    return blake3(write(value, tree)).hexdigest()


def cell_digest(value: object, key: bytes, old_names: Mapping[str, str] = NO_NAMES) -> bytes:
    """The digest that a fingerprint stores for one observed value."""
    return blake3(key + write(value, tree, old_names)).digest()[:DIGEST_BYTES]


def write(
    value: object, containers: Containers, old_names: Mapping[str, str] = NO_NAMES, depth: int = 0
) -> bytes:
    try:
        return _Walk(containers, old_names).value(value, depth)
    except Refusal as refusal:
        raise explain(refusal) from refusal.__cause__
    except RecursionError:
        raise explain(_too_deep(value)) from None


def explain(refusal: Refusal) -> ReplayEncodingError:
    steps = refusal.steps[::-1]
    path = "".join(steps[:PATH_STEPS_SHOWN]) + "..." * (len(steps) > PATH_STEPS_SHOWN)
    return ReplayEncodingError(type_name=refusal.type_name, reason=refusal.reason, fix=refusal.fix, path=path)


def old_name(name: str, old_names: Mapping[str, str]) -> str:
    """Renaming a class renames the classes nested in it too."""
    return old_names.get(name) or ".".join([old_names.get(part, part) for part in name.split(".")])


def _too_deep(value: object) -> Refusal:
    limit = frames.MAX_DEPTH
    reason = f"it is nested deeper than the limit of {limit} lists and dicts, or {limit // 2} objects"
    return Refusal(value, reason, "Observe it in a flatter shape, such as a list of its nodes.")


class _Walk:
    def __init__(self, containers: Containers, old_names: Mapping[str, str]) -> None:
        self._containers, self._old_names = containers, old_names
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
        while cls not in (list, dict, Form, Fields, Pairs) and (leaf := self._leaf(shape)) is None:
            shape = describe(shape)
            cls = type(shape)
        if cls is Form:
            members = [frames.kind(shape[0])]
            for part in shape[1:]:
                members.append(self.value(part, depth + 1))
            leaf = self._containers.array(members)
        elif cls is list:
            leaf = self._list(shape, depth + 1)
        elif leaf is None:
            pairs = zip(*shape, strict=True) if cls is Pairs else list(shape.items())
            leaf = self._mapping(pairs, cls is Fields, depth + 1)
        self._open.remove(identity)
        return leaf

    def _leaf(self, value: Any) -> bytes | None:
        cls = type(value)
        if cls is str:
            return frames.text(value)
        if cls is int:
            return frames.integer(value)
        if cls is float:
            return frames.real(value)
        if cls is bool:
            return frames.TRUE if value else frames.FALSE
        if cls is bytes:
            return frames.binary(value)
        if cls is Name:
            return frames.text(old_name(value, self._old_names))
        return frames.NIL if value is None else None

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
