"""The entry points of the installed adapters."""

from collections.abc import Sequence
from typing import NamedTuple


class AdapterPoint(NamedTuple):
    """`attribute` is the adapter's dotted name within `module`."""

    name: str
    module: str
    attribute: str
    distribution: str


_known: list[Sequence[AdapterPoint]] = []


def adapter_points() -> Sequence[AdapterPoint]:
    if not _known:
        from importlib.metadata import entry_points

        points = entry_points(group="lzreplay.adapters")
        # Each look at a distribution's name parses its whole description.
        names = {dist: dist.name if dist else "" for dist in {one.dist for one in points}}
        _known.append([AdapterPoint(one.name, one.module, one.attr or "", names[one.dist]) for one in points])
    return _known[0]


def adopt_adapter_points(points: Sequence[AdapterPoint]) -> None:
    """Use the entry points that the parent found, since searching again would slow a worker's start."""
    _known[:] = [points]
