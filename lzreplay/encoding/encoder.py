"""The encoding as a run uses it."""

from collections.abc import Mapping
from typing import Any

from lzreplay.encoding import frames
from lzreplay.encoding.definition import NO_NAMES, canonical_bytes, cell_digest, explain, write
from lzreplay.encoding.forms import CONTENTS, Refusal
from lzreplay.encoding.rules import PLANS, describe
from lzreplay.errors import ReplayEncodingError


class Encoder:
    def __init__(self, old_names: Mapping[str, str] = NO_NAMES) -> None:
        self._old_names = dict(old_names)

    def encode(self, value: object) -> bytes:
        return write(value, frames, self._old_names)

    def encode_each(self, values: list[Any]) -> bytes:
        return b"".join(map(self.encode, values))

    def tracker(self, key: bytes) -> "CellTracker":
        return CellTracker(key, self._old_names)


class CellTracker:
    def __init__(self, key: bytes, old_names: Mapping[str, str]) -> None:
        self._key, self._old_names = key, old_names
        self._digests: dict[str, bytes] = {}

    def changes(self, cells: Mapping[str, object]) -> dict[str, bytes | None]:
        before, now = self._digests, {}
        for label, value in cells.items():
            if type(label) is not str:
                raise ReplayEncodingError(
                    type_name=type(label).__name__, reason="a label must be a str", fix="Use str labels."
                )
            try:
                now[label] = cell_digest(value, self._key, self._old_names)
            except ReplayEncodingError as error:
                error.label = label
                raise
        self._digests = now
        return {label: now.get(label) for label in now | before if now.get(label) != before.get(label)}


def witness(value: object) -> bytes:
    return canonical_bytes(value)


def attributes(instance: object) -> dict[str, object]:
    if layout := PLANS[type(instance)].layout:
        return layout.attributes(instance)
    try:
        describe(instance)
    except Refusal as refusal:
        raise explain(refusal) from refusal.__cause__
    return {CONTENTS: instance}
