"""The plain definition of canonical bytes and digests, which every faster path must agree with."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from types import MappingProxyType, MethodType
from typing import Any, Protocol

from blake3 import blake3

from lzreplay._encoding.reading.rendering import render
from lzreplay._encoding.rules.ancestry import CONTAINS_ITSELF, FLATTEN, NoTree, held_by, too_deep
from lzreplay._encoding.rules.graphs import Graph
from lzreplay._encoding.rules.registry import old_name
from lzreplay._encoding.rules.related_rows import reading_rows
from lzreplay._encoding.rules.rulebook import CURRENT, RULEBOOKS, Rulebook
from lzreplay._encoding.rules.standard import WEAK
from lzreplay._encoding.rules.standpoint import THE_SUBJECT, Standpoint
from lzreplay._encoding.wire import hash_tree as tree
from lzreplay._encoding.wire import messagepack as frames
from lzreplay._encoding.wire.terms import (
    CONTAINERS,
    CONTENTS,
    Fields,
    Form,
    Items,
    Name,
    Pairs,
    Refusal,
    StandIn,
)
from lzreplay.errors import ReplayEncodingError

SCHEMES = {version: f"lzreplay-blake3-tree-{version}" for version in RULEBOOKS}
DIGEST_BYTES = 16
# A tree that is no deeper than this is within every limit.
_SHALLOW = 100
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
    value: object,
    containers: Containers,
    old_names: Mapping[str, str] = NO_NAMES,
    rules: Rulebook = CURRENT,
    standpoint: Standpoint | None = None,
    label: str | None = None,
    write_tree: Callable[[object, bool], bytes] | None = None,
) -> bytes:
    """`write_tree` is a quicker way to the bytes of a tree, or with True to its summary."""
    standpoint = standpoint or Standpoint()

    def walk(containers: Containers) -> _Walk:
        return _Walk(value, containers, old_names, rules, standpoint, label)

    def encode(part: object) -> bytes:
        try:
            return write_tree(part, False) if write_tree else walk(frames).value(part, 0)
        except NoTree:
            raise too_deep(part) from None

    try:
        with reading_rows():
            try:
                return walk(containers).value(value, 0)
            except (NoTree, RecursionError):
                if not standpoint.follows_references:
                    raise Refusal(value, CONTAINS_ITSELF) from None
            except Refusal:
                # A reference back may have led to a part that the stand-in leaves out.
                if type(value) is not StandIn:
                    raise
            graph = Graph(value, rules, walk(containers).describe_within, encode)
            laid_out = graph.as_tree(standpoint.view.subject)
        if write_tree and graph.depth < _SHALLOW:
            return write_tree(laid_out, containers is tree)
        return _Walk(value, containers, old_names, rules, standpoint, label, is_tree=True).value(laid_out, 0)
    except Refusal as refusal:
        raise refusal.explained() from refusal.__cause__
    except RecursionError:
        reason = "it is nested deeper than the interpreter's recursion limit leaves room for"
        raise Refusal(value, reason, FLATTEN).explained() from None


class _Walk:
    def __init__(
        self,
        root: object,
        containers: Containers,
        old_names: Mapping[str, str],
        rules: Rulebook,
        standpoint: Standpoint,
        label: str | None,
        is_tree: bool = False,
    ) -> None:
        self._root, self._containers, self._old_names, self._rules = root, containers, old_names, rules
        self._standpoint, self._label = standpoint, label
        self._subject, self._by_attributes = standpoint.view
        self._is_tree = is_tree
        self._open: dict[int, object] = {}

    def value(self, value: Any, depth: int) -> bytes:
        if (leaf := self._leaf(value)) is not None:
            return leaf
        if depth >= frames.MAX_DEPTH:
            raise too_deep(value) if self._is_tree else NoTree
        if value is self._subject and self._leads_back_to_the_subject(self._open.values()):
            return self.value(THE_SUBJECT, depth)
        if (key := id(value)) in self._open:
            raise NoTree
        self._open[key] = value
        cls = type(value)
        if cls not in CONTAINERS:
            value = self._describe(value)
            # A description that was made just now cannot be an ancestor, so it needs no call of its own.
            cls = Form if type(value) is Form else object
        if cls is object:
            encoded = self.value(value, depth)
        elif cls is Form:
            members = [frames.kind(value[0])]
            for part in value[1:]:
                members.append(self.value(part, depth + 1))
            encoded = self._containers.array(members)
        elif cls is list or cls is Items:
            encoded = self._list(value, depth + 1)
        else:
            pairs = zip(*value, strict=True) if cls is Pairs else list(value.items())
            encoded = self._mapping(pairs, cls is Fields, depth + 1)
        del self._open[key]
        return encoded

    def describe_within(self, value: object, holders: Iterable[object]) -> Any:
        if value is self._subject and self._leads_back_to_the_subject(holders):
            return THE_SUBJECT
        return value if type(value) in CONTAINERS else self._describe(value)

    def _describe(self, value: object) -> Any:
        role = self._rules.plans[type(value)].role
        if role is not None and role != "weak":
            return self._standpoint.describe(value, self._label)
        described = self._rules.describe(value)
        if role == "weak" and not (self._standpoint.follows_references and self._is_kept_alive(described)):
            WEAK.describe(value)
        return described

    def _leads_back_to_the_subject(self, holders: Iterable[object]) -> bool:
        """`observe()` may give the subject, or a view of it. Only from within is that a reference back."""
        if self._by_attributes:
            return True
        # An encoder of the user's may drop the way back, and version 1 has no other kind of cycle.
        if self._rules.version == 1 or not self._rules.plans[type(self._subject)].attributes:
            return False
        return any(one is not None and id(one) in self._held_by_the_subject for one in holders)

    def _is_kept_alive(self, target: object) -> bool:
        """Whether the state itself holds the target of a weak reference, which then cannot be garbage."""
        target = target.__self__ if type(target) is MethodType else target
        if target is self._subject or id(target) in self._open:
            return True
        return id(target) in self._held_by_the_subject or id(target) in self._held_by_the_root

    @cached_property
    def _held_by_the_subject(self) -> dict[int, object]:
        return held_by(self._subject)

    @cached_property
    def _held_by_the_root(self) -> dict[int, object]:
        return held_by(self._root)

    def _shown(self, key: object) -> str:
        try:
            return render(write(key, frames, rules=self._rules, standpoint=self._standpoint), 60)
        except ReplayEncodingError:
            return "..."  # It leads back to the value that is refused.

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
                    refusal.steps.append(f"[{self._shown(key)}]")
                elif key != CONTENTS:
                    refusal.steps.append(f".{key}")
                raise
        return self._containers.mapping(entries)
