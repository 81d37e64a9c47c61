"""Canonical bytes as text."""

from dataclasses import dataclass

import msgpack


@dataclass(frozen=True)
class Difference:
    path: str
    expected: str | None
    actual: str | None


def render(encoded: bytes, limit: int = 200) -> str:
    return repr(msgpack.unpackb(encoded, strict_map_key=False, object_pairs_hook=list))[:limit]


def first_difference(expected: bytes, actual: bytes) -> Difference | None:
    return None if expected == actual else Difference("", render(expected), render(actual))
