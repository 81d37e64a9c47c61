"""The encoding as one run uses it."""

from collections.abc import Mapping
from typing import Any

from blake3 import blake3

from lzreplay.encoding import frames, tree
from lzreplay.encoding.definition import NO_NAMES
from lzreplay.encoding.packing import NOT_PLAIN, canonical_if_plain, pack
from lzreplay.encoding.rules import RULEBOOKS, VERSION
from lzreplay.encoding.tracker import CellTracker
from lzreplay.encoding.writer import Writer


def canonical_bytes(value: object) -> bytes:
    """The same bytes for the same value, in every process and on every platform."""
    return Writer(frames, NO_NAMES).write(value)


def canonical_digest(value: object) -> str:
    """A hash of the value, in hexadecimal. It has no key, so a small value can be guessed from it."""
    return blake3(Writer(tree, NO_NAMES).write(value)).hexdigest()


class Encoder:
    """`old_names` maps a class's present name to the name to encode it under.

    `version` is that of the digest scheme. `attributes` reads an object's state under its rules.
    """

    def __init__(self, old_names: Mapping[str, str] = NO_NAMES, version: int = VERSION) -> None:
        rules = RULEBOOKS[version]
        self.attributes = rules.attributes
        self._whole = Writer(frames, dict(old_names), rules)
        self._summaries = Writer(tree, dict(old_names), rules)

    def encode(self, value: object) -> bytes:
        """The canonical bytes."""
        return self._whole.write(value)

    def encode_each(self, values: list[Any]) -> bytes:
        """The canonical bytes of each value, one after another."""
        try:
            encoded = canonical_if_plain(values, pack(values))
        except NOT_PLAIN:
            encoded = None
        if encoded is None:
            return b"".join(map(self.encode, values))
        return encoded[len(frames.array_head(len(values))) :]

    def tracker(self, key: bytes) -> CellTracker:
        return CellTracker(key, self._summaries)
