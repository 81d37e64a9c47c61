"""The Python core: the plain definition, with unchanged immutable cells skipped."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec.msgpack
from blake3 import blake3

from lzreplay._encoding.rules import definition
from lzreplay._encoding.rules.definition import DIGEST_BYTES
from lzreplay._encoding.rules.registry import DEPENDENT_CACHES
from lzreplay._encoding.rules.rulebook import Rulebook
from lzreplay._encoding.rules.standpoint import Standpoint, View
from lzreplay._encoding.wire import hash_tree as tree
from lzreplay._encoding.wire import messagepack as frames
from lzreplay._encoding.wire.terms import SCALARS, Change, Fields, Form, Items, Pairs, StandIn, class_name
from lzreplay.errors import ReplayEncodingError

# A new registration empties this. A tracker that then finds another token in it forgets what it keeps.
RULES_TOKEN: dict[None, object] = {}
DEPENDENT_CACHES.append(RULES_TOKEN)


class PlainCore:
    def __init__(self, old_names: Mapping[str, str], rules: Rulebook, standpoint: Standpoint) -> None:
        self._old_names, self._rules, self._standpoint = old_names, rules, standpoint
        self.write_tree: Callable[[object, bool], bytes] | None = None

    def look_from(self, view: View, /) -> None:
        self._standpoint.view = view

    def encode(self, value: object, /) -> bytes:
        return self.write(value, False)

    def encode_records(self, records: Iterable[object], names: tuple[str, ...], /) -> bytes:
        return b"".join(self.encode([getattr(record, name) for name in names]) for record in records)

    def summarize(self, value: object, /) -> bytes:
        return self.write(value, True)

    def tracker(self, key: bytes) -> "PlainTracker":
        return PlainTracker(self, key)

    def write(self, value: object, summarize: bool, label: str | None = None) -> bytes:
        """The value's summary or its canonical bytes. An error names the `label`, if there is one."""
        try:
            containers: definition.Containers = tree if summarize else frames
            return definition.write(
                value, containers, self._old_names, self._rules, self._standpoint, label, self.write_tree
            )
        except ReplayEncodingError as error:
            if label is not None:
                error.label = label
            raise

    def is_immutable(self, value: object) -> bool:
        """Whether a value, which has an encoding, will always have that one."""
        pending: list[Any] = [value]
        while pending:
            cls = type(part := pending.pop())
            if cls in (Form, Items, Pairs):
                pending += [*part.keys, *part.values] if cls is Pairs else part
            elif cls is Fields:
                pending += part.values()
            elif cls not in SCALARS:
                plan = self._rules.plans[cls]
                if cls is StandIn or plan.layout or plan.change not in (Change.NEVER, Change.PARTS):
                    return False
                if plan.change is Change.PARTS:
                    pending.append(self._rules.describe(part))
        return True


class PlainTracker:
    def __init__(self, core: PlainCore, key: bytes) -> None:
        self._core, self._key = core, key
        self._digests: dict[str, bytes] = {}
        self._immutable: dict[str, object] = {}
        self._rules_token: object = None

    def changes(self, cells: Mapping[str, object], /) -> dict[str, bytes | None]:
        self._forget_if_rules_changed()
        before, known = self._digests, self._immutable
        digests, immutable = {}, {}
        for label, value in labelled(cells).items():
            skipped = label in known and known[label] is value
            digests[label] = before[label] if skipped else self._digest(label, value)
            if skipped or self._core.is_immutable(value):
                immutable[label] = value
        self._digests, self._immutable = digests, immutable
        changed = {label: digest for label, digest in digests.items() if digest != before.get(label)}
        return {**changed, **{label: None for label in before if label not in digests}}

    def disagreements(self) -> dict[str, object]:
        self._forget_if_rules_changed()
        skipped = self._immutable.items()
        return {
            label: value for label, value in skipped if self._digest(label, value) != self._digests[label]
        }

    def _digest(self, label: str, value: object) -> bytes:
        return blake3(self._core.write(value, True, label), key=self._key).digest(DIGEST_BYTES)

    def _forget_if_rules_changed(self) -> None:
        token = RULES_TOKEN.setdefault(None, object())
        if token is not self._rules_token:
            self._rules_token, self._immutable = token, {}


def pack_checkpoint(seq: int, changes: Mapping[str, bytes | None], indexes: dict[str, int], /) -> bytes:
    """A checkpoint as a fingerprint stores it: the seq, and the digests by the index of their label.

    A label that is not yet in `indexes` is added. The labels are sorted, so that the order in which a
    subject lists its cells leaves the file alone.
    """
    digests = {indexes.setdefault(label, len(indexes)): changes[label] for label in sorted(changes)}
    return msgspec.msgpack.encode((seq, digests))


def fill_slots(instance: object, slots: tuple[Any, ...], /, *values: object) -> None:
    """Set each slot, given as its descriptor, even if the instance is frozen."""
    for slot, value in zip(slots, values, strict=True):
        slot.__set__(instance, value)


def pack_if_plain(value: object, /) -> bytes | None:
    """Ordinary MessagePack, with each dict in its own order, or None where the core has no quick way to it.

    The compiled core has one for None, bool, int, float, str, bytes, list and dict. This core has none.
    """
    return None


def labelled(cells: Mapping[Any, object]) -> dict[str, object]:
    """The cells under labels that are exactly str."""
    return {label if type(label) is str else _as_label(label): value for label, value in cells.items()}


def _as_label(label: object) -> str:
    if isinstance(label, str):
        return str.__str__(label)
    raise ReplayEncodingError(
        label=f"the label {label!r}",
        type_name=class_name(type(label)),
        reason="a label must be a str",
        fix='Return such a mapping from observe() under a label of its own, as in {"totals": totals}.',
    )
