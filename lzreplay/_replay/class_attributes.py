"""Notice a subject that keeps some of its state on its class, where no checkpoint sees it."""

from collections import deque
from operator import is_

_CONTAINERS = (dict, list, set, deque)
# A larger container is more likely a table than state, and is watched by its length alone.
_MOST_MEMBERS = 1000


class ClassAttributes:
    """The numbers, text and containers on a class and its bases, as they were when this was made."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        self._before = _outlines(cls)

    def changed(self) -> list[str]:
        return [
            name
            for name, (size, members) in _outlines(self._cls).items()
            if (before := self._before.get(name)) is None
            or size != before[0]
            or not all(map(is_, members, before[1]))
        ]


def _outlines(cls: type) -> dict[str, tuple[int, list[object]]]:
    outlines: dict[str, tuple[int, list[object]]] = {}
    for owner in cls.__mro__[:-1]:
        for name, value in vars(owner).items():
            if name.startswith("__"):
                continue
            if isinstance(value, _CONTAINERS):
                members = value.values() if isinstance(value, dict) else value
                kept = list(members) if len(value) <= _MOST_MEMBERS else []
                outlines[f"{owner.__name__}.{name}"] = len(value), kept
            elif isinstance(value, int | float | str | None):
                outlines[f"{owner.__name__}.{name}"] = 1, [value]
    return outlines
