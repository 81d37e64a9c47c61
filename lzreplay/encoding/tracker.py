"""Which of a stream's cells changed since its last checkpoint."""

from collections.abc import Mapping
from typing import Any

from blake3 import blake3

from lzreplay.encoding.branches import follow
from lzreplay.encoding.column import ABSENT
from lzreplay.encoding.definition import DIGEST_BYTES
from lzreplay.encoding.forms import class_name
from lzreplay.encoding.packing import NOT_PLAIN, canonical_if_plain, pack, pack_known
from lzreplay.encoding.tree import INLINE_BYTES
from lzreplay.encoding.watch import Watch
from lzreplay.encoding.writer import GIVES_UP, SCALARS, Writer
from lzreplay.errors import ReplayEncodingError


class CellTracker:
    """Gives the same digests as `cell_digest`, but does not encode again what has not changed."""

    __slots__ = ("_digests", "_hasher", "_seen", "_writer")

    def __init__(self, key: bytes, writer: Writer) -> None:
        # Resetting a hasher costs half as much as making one.
        self._hasher, self._writer = blake3(key=key), writer
        self._digests: dict[str, bytes | None] = {}
        # For each label, the value itself if it can never change, its pack as a bytearray if it
        # is small and plain, and otherwise its Watch.
        self._seen: dict[str, Any] = {}

    def changes(self, cells: Mapping[str, object]) -> dict[str, bytes | None]:
        """The labels whose digest differs from the last call's, with None for those that are gone."""
        changed: dict[str, bytes | None] = {}
        seen, digests, hasher = self._seen, self._digests, self._hasher
        try:
            for label, value in cells.items():
                last = seen.get(label, ABSENT)
                if last is value:
                    continue
                cls = type(value)
                summary: bytes | None = None
                try:
                    if cls in SCALARS:
                        summary = pack_known(value)
                        seen[label] = value
                    elif type(last) is Watch:
                        if last.value is value and not last.changed():
                            continue
                    elif cls is dict or cls is list:
                        packed = pack(value)
                        if type(last) is bytearray and last == packed:
                            continue
                        summary = canonical_if_plain(value, packed)
                        seen[label] = bytearray(packed)
                    elif summary := self._writer.immutable(value):
                        seen[label] = value
                except NOT_PLAIN:
                    pass
                if summary is None or len(summary) > INLINE_BYTES:
                    summary = self._summarize(label, value, last)
                hasher.reset()
                hasher.update(summary)
                digest = hasher.digest(DIGEST_BYTES)
                if digest != digests.get(label):
                    changed[label if type(label) is str else _as_label(label)] = digest
        except BaseException:
            # The caller never hears of the changes found so far, so the next call must find them again.
            seen.clear()
            raise
        digests |= changed
        if len(digests) != len(cells):
            for label in [label for label in digests if label not in cells]:
                changed[label] = None
                del digests[label]
                seen.pop(label, None)
        return changed

    def _summarize(self, label: str, value: object, last: object) -> bytes:
        try:
            summary, watch = follow(self._writer, 0, value, last if type(last) is Watch else None)
        except GIVES_UP:
            self._seen[label] = ABSENT
        else:
            self._seen[label] = watch or value
            return summary
        try:
            return self._writer.by_definition(value)
        except ReplayEncodingError as error:
            error.label = str(label)
            raise


def _as_label(label: object) -> str:
    if isinstance(label, str):
        return str.__str__(label)
    raise ReplayEncodingError(
        label=f"the label {label!r}",
        type_name=class_name(type(label)),
        reason="a label must be a str",
        fix='Return such a mapping from observe() under a label of its own, as in {"totals": totals}.',
    )
