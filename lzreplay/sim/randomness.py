"""A `random.Random` whose draws are decisions."""

import random
from typing import Any, NoReturn

from lzreplay.errors import ReplayUsageError
from lzreplay.sim.recorder import Recorder
from lzreplay.sim.tape import U64_LIMIT


class RecordedRandom(random.Random):
    def __init__(self, recorder: Recorder) -> None:
        # The base class would call `seed`.
        self._recorder = recorder
        self.gauss_next = None

    def random(self) -> float:
        return self._recorder.choose_int_less_than("random.float", 2**53) / 2**53

    def getrandbits(self, k: int) -> int:
        if k < 0:
            raise ValueError("number of bits must be non-negative")
        if k <= 64:
            return self._recorder.choose_int_less_than("random.bits", 1 << k)
        return int.from_bytes(self.randbytes((k + 7) // 8)) >> (-k % 8)

    def randbytes(self, n: int) -> bytes:
        return self._recorder.choose_bytes("random.bytes", n)

    def _randbelow(self, n: int) -> int:
        """What `randrange`, `choice`, `shuffle` and `sample` call: one bounded decision, which shrinks."""
        if n <= U64_LIMIT:
            return self._recorder.choose_int_less_than("random.int", n)
        return self.getrandbits(n.bit_length() + 64) % n

    def seed(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ReplayUsageError(
            "world.random has no state of its own to set or save: the World's seed rules it"
        )

    getstate = setstate = seed

    def __deepcopy__(self, memo: object) -> "RecordedRandom":
        return self
