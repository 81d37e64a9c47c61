"""The contract's `CanonicalEncoding` model: which values digest the same."""

from collections.abc import Mapping
from typing import Any

import msgspec

from lzreplay._encoding import canonical_digest
from lzreplay.errors import ReplayEncodingError


class _Config(msgspec.Struct, forbid_unknown_fields=True):
    values: dict[str, Any]


class _DigestEqual(msgspec.Struct, tag="digest_equal", forbid_unknown_fields=True):
    left: str
    right: str


class _DigestDefined(msgspec.Struct, tag="digest_defined", forbid_unknown_fields=True):
    value: str


class EncodingModel:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._values = msgspec.convert(config, _Config).values

    def __call__(self, fields: Mapping[str, Any]) -> Mapping[str, object]:
        op = msgspec.convert(fields, _DigestEqual | _DigestDefined)
        try:
            if isinstance(op, _DigestEqual):
                return {"outcome": "ok", "returns": self._digest(op.left) == self._digest(op.right)}
            return {"outcome": "ok", "returns": bool(self._digest(op.value))}
        except ReplayEncodingError:
            return {"outcome": "encoding_error"} | (
                {"returns": False} if isinstance(op, _DigestDefined) else {}
            )

    def _digest(self, name: str) -> str:
        return canonical_digest(_build(self._values[name]))


def _build(tagged: Any) -> object:
    match tagged:
        case {"t": "int", "v": str(digits)}:
            return int(digits)
        case {"t": "float", "v": str(digits)}:
            return float(digits)
        case {"t": "bytes", "v": str(digits)}:
            return bytes.fromhex(digits)
        case {"t": "str", "v": str(plain)} | {"t": "bool", "v": bool(plain)}:
            return plain
        case {"t": "seq", "v": list(members)}:
            return tuple(map(_build, members))
        case {"t": "set", "v": list(members)}:
            return frozenset(map(_build, members))
        case {"t": "map", "v": list(entries)}:
            return {key: _build(member) for key, member in entries}
        case {"t": "opaque"}:
            return object()
    raise ValueError(f"unknown tagged value {tagged!r}")
