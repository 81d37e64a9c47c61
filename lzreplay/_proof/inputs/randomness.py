"""Randomness that repeats, with a generator for each line that draws in each stream.

So one line can be varied while the others stay as they were. A subject that seeds the `random`
module itself gets what it would get anywhere.
"""

import random
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

from lzreplay._interception.chance import intercept_chance, intercept_seeding
from lzreplay._interception.sqlite_chance import intercept_sqlite_chance
from lzreplay._proof.conditions import FIRST_VARIATIONS
from lzreplay._proof.reads import Caller, Reader

_LOWEST, _HIGHEST = FIRST_VARIATIONS + 1, FIRST_VARIATIONS + 2
_SEEDING = ("seed", "setstate")


class _Extreme(random.Random):
    """Its first draw is the lowest or highest there is, which takes a branch that is rarely taken."""

    high: bool | None = None

    def random(self) -> float:
        high, self.high = self.high, None
        return super().random() if high is None else 1 - 2**-53 if high else 2**-53

    def _randbelow(self, bound: int) -> int:
        high, self.high = self.high, None
        return self.getrandbits(bound.bit_length() + 64) % bound if high is None else (bound - 1) * high


class PinnedRandomness:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._generators: dict[str | None, dict[str, random.Random]] = {}
        self._seeded: dict[str | None, random.Random] = {}

    def install(self, stack: ExitStack) -> None:
        intercept_chance(stack, self)
        intercept_seeding(stack, self)
        intercept_sqlite_chance(stack, self)

    def forget(self, stream: str) -> None:
        self._generators.pop(stream, None)
        self._seeded.pop(stream, None)

    def entropy(self, frame: FrameType | None) -> random.Random | None:
        caller = self._reader.subject(frame)
        return self._generator(caller) if caller else None

    def draw(
        self, name: str, frame: FrameType | None, real: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        if not (caller := self._reader.subject(frame)):
            return real(*args, **kwargs)
        stream, _ = self._reader.place(caller)
        if name in _SEEDING and next(iter([*args, *kwargs.values()]), None) is None:
            self._seeded.pop(stream, None)
            return None
        if name in _SEEDING:
            self._seeded[stream] = random.Random(0)
        return getattr(self._seeded.get(stream) or self._generator(caller), name)(*args, **kwargs)

    def _generator(self, caller: Caller) -> random.Random:
        key = self._reader.note("random", caller).key
        stream, _ = self._reader.place(caller)
        generators = self._generators.setdefault(stream, {})
        if key not in generators:
            level = self._reader.conditions.level_for("random", key)
            # Lines go by their order, not their number, which an edit above them would move.
            seed = ascii((level, stream, len(generators)))
            if level in (_LOWEST, _HIGHEST):
                generators[key] = extreme = _Extreme(seed)
                extreme.high = level == _HIGHEST
            else:
                generators[key] = random.Random(seed)
        return generators[key]
