"""Cut large values into their members without decoding them, to pass over those that have not changed."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from lzreplay._encoding.reading.decoding import as_object, lazily, split
from lzreplay._encoding.reading.difference import attribute_step, key_step
from lzreplay._encoding.reading.rendering import table_step

_WORTH_CUTTING_BYTES = 1024

# The expected and the actual value, where a side has one.
Pair = tuple[bytes | None, bytes | None]


class Members(NamedTuple):
    """A container's members by the step that leads to each. `rest` is all else about it, if that is known."""

    by_step: dict[str, bytes]
    rest: object = None


class Region(NamedTuple):
    steps: tuple[str, ...]
    before: Pair
    now: Pair


def changed_regions(before: Pair, now: Pair, steps: tuple[str, ...] = ()) -> Iterator[Region]:
    """Parts of two values, in order. Outside them, each value is as it was `before`."""
    sides = [
        members_of(side) if side and len(side) > _WORTH_CUTTING_BYTES else None for side in (*before, *now)
    ]
    cut = [side for side in sides if side and side.rest]
    if len(cut) < len(sides) or len({side.rest for side in cut}) > 1:
        yield Region(steps, before, now)
        return
    old_left, old_right, left, right = (side.by_step for side in cut)
    changed = {step for step, _ in (old_left.items() ^ left.items()) | (old_right.items() ^ right.items())}
    for step in filter(changed.__contains__, left | right | old_left | old_right):
        inner = (*steps, step) if step else steps
        yield from changed_regions(
            (old_left.get(step), old_right.get(step)), (left.get(step), right.get(step)), inner
        )


@lru_cache(maxsize=32)
def members_of(encoded: bytes) -> Members | None:
    """None for a value that is no container. The step is empty where a path does not show it."""
    kind = (node := lazily(encoded)).kind
    if (pair := as_object(node)) is not node:
        return _entries(split(pair.content[1].encoded), (kind, pair.content[0].encoded), are_fields=True)
    if kind == "list":
        return Members({f"[{position}]": member for position, member in enumerate(split(encoded))}, kind)
    if kind == "dict":
        return _entries(split(encoded), kind)
    if kind == "graph":
        _, root, table = split(encoded)
        return Members({"": root} | {table_step(at): one for at, one in enumerate(split(table))})
    if kind == "ordered_dict":
        keys, values = map(split, split(encoded)[1:])
        return Members(dict(zip(map(_key_step, keys), values, strict=True)))
    if kind not in ("tuple", "deque", "custom", "object", "record", "namedtuple"):
        return None
    parts = split(encoded)
    inner = parts.pop(1 if kind in ("tuple", "deque") else 2)
    if kind in ("tuple", "deque", "custom"):
        return Members({"": inner}, tuple(parts))
    return _entries(split(inner), tuple(parts), are_fields=True)


def _entries(parts: list[bytes], rest: object, *, are_fields: bool = False) -> Members:
    steps = (
        (attribute_step(lazily(name)) for name in parts[::2]) if are_fields else map(_key_step, parts[::2])
    )
    by_step = dict(zip(steps, parts[1::2], strict=True))
    # Long keys are cut short in a step, so two may share one.
    return Members(by_step, rest if 2 * len(by_step) == len(parts) else None)


@lru_cache(maxsize=2**16)
def _key_step(key: bytes) -> str:
    return key_step(lazily(key))
