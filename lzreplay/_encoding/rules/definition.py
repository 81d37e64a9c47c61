"""The plain definition of canonical bytes and digests, which every faster path must agree with."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType, MethodType
from typing import Any, Protocol

from blake3 import blake3

from lzreplay._encoding.reading.rendering import render
from lzreplay._encoding.rules.ancestry import FLATTEN, Ancestry, held_by
from lzreplay._encoding.rules.registry import old_name
from lzreplay._encoding.rules.rulebook import CURRENT, RULEBOOKS, Rulebook
from lzreplay._encoding.rules.standard import WEAK
from lzreplay._encoding.rules.standpoint import Standpoint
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
) -> bytes:
    try:
        return _Walk(value, containers, old_names, rules, standpoint or Standpoint(), label).value(value, 0)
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
    def __init__(
        self,
        root: object,
        containers: Containers,
        old_names: Mapping[str, str],
        rules: Rulebook,
        standpoint: Standpoint,
        label: str | None,
    ) -> None:
        self._root, self._containers, self._old_names, self._rules = root, containers, old_names, rules
        self._standpoint, self._label = standpoint, label
        self._subject, self._by_attributes = standpoint.view
        self._ancestry = Ancestry()
        # The length of the path so far. Each list and mapping adds one, and a form none.
        self._steps = 0

    def value(self, value: Any, depth: int) -> bytes:
        if (leaf := self._leaf(value)) is not None:
            return leaf
        if depth >= frames.MAX_DEPTH:
            raise _too_deep(value)
        original = value.original if type(value) is StandIn else value
        if (steps := self._ancestry.steps_to(original)) is not None:
            return self.value(self._standpoint.reference_back(original, self._steps - steps), depth)
        if original is self._subject and self._leads_back_to_the_subject():
            return self.value(self._standpoint.reference_back(original, None), depth)
        self._ancestry.enter(original, self._steps)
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
        self._ancestry.leave_or_refuse(original)
        return encoded

    def _describe(self, value: object) -> Any:
        role = self._rules.plans[type(value)].role
        if role is not None and role != "weak":
            return self._standpoint.describe(value, self._label)
        described = self._rules.describe(value)
        if role == "weak" and not (
            self._standpoint.follows_weak_references and self._is_kept_alive(described)
        ):
            WEAK.describe(value)
        return described

    def _leads_back_to_the_subject(self) -> bool:
        """`observe()` may give the subject, or a view of it. Only from within is that a reference back."""
        if self._by_attributes:
            return True
        # An encoder of the user's may drop the way back, and version 1 has no other kind of cycle.
        if self._rules.version == 1 or not self._rules.plans[type(self._subject)].attributes:
            return False
        return any(key in self._held_by_the_subject for key in self._ancestry.open)

    def _is_kept_alive(self, target: object) -> bool:
        """Whether the state itself holds the target of a weak reference, which then cannot be garbage."""
        target = target.__self__ if type(target) is MethodType else target
        if target is self._subject or id(target) in self._ancestry.open:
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
        self._steps += 1
        try:
            for member in values:
                members.append(self.value(member, depth))
        except Refusal as refusal:
            refusal.steps.append(f"[{len(members)}]")
            raise
        self._steps -= 1
        return self._containers.array(members)

    def _mapping(self, pairs: Iterable[tuple[Any, Any]], named: bool, depth: int) -> bytes:
        entries = []
        self._steps += 1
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
        self._steps -= 1
        return self._containers.mapping(entries)
