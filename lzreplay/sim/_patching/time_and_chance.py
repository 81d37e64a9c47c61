"""One run's answers to the standard library's clocks and sources of chance."""

import _random
import random
import sys
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

from blake3 import blake3

from lzreplay._base.patches import set_for_now
from lzreplay.sim._machines.world import EPOCH, RecordedRandom, World

_EPOCH_NS = int(EPOCH.timestamp()) * 10**9
_TICK_NS = 1000
# Code may spin until the clock passes a deadline. After this many reads at one instant, time passes.
_FREE_READS = 10_000
# It gathers speed so that a long spin ends, but slowly, as the reads may be ordinary work.
_READS_PER_EXTRA_NS = 100
# Beyond these, one seed goes on the tape in place of the draws, so that bulk data fits in a capsule.
_MAX_TAPED_DRAWS = 10_000
_MAX_TAPED_BYTES = 256
_SEED_BYTES = 16
# A locally administered one. To find the real one, `uuid` may start a subprocess.
_HARDWARE_ADDRESS = 0x02_00_00_00_00_01


class _Entropy(RecordedRandom):
    def randbytes(self, n: int) -> bytes:
        if n <= _MAX_TAPED_BYTES:
            return super().randbytes(n)
        return blake3(super().randbytes(_SEED_BYTES)).digest(n)


class Ambient:
    """`imports` counts those under way. Only one run of a process does an import, so it leaves no mark."""

    def __init__(self, world: World, undo: ExitStack, seed: int) -> None:
        self._world, self._undo = world, undo
        self.imports = 0
        self.entropy = _Entropy(world)
        self._read_at_ns, self._reads = -1, 0
        self._module_draws = 0
        self._module_generator: random.Random = RecordedRandom(world)
        # By id, since a subclass may not be hashable. Holding them keeps the ids apart.
        self._seeded: dict[int, random.Random] = {}
        self._numpy_seed: tuple[int, int] | None = divmod(seed, 2**32)
        self.seed_numpy()
        set_for_now(undo, uuid, "_node", _HARDWARE_ADDRESS)

    def seed_numpy(self) -> None:
        """Seed its global generator, once it is loaded. A draw would make the tape depend on what is."""
        numpy_random: Any = sys.modules.get("numpy.random")
        if self._numpy_seed and hasattr(numpy_random, "set_state"):
            self._undo.callback(numpy_random.set_state, numpy_random.get_state(legacy=False))
            numpy_random.seed(self._numpy_seed)
            self._numpy_seed = None

    def timer_ns(self, frame: FrameType | None) -> int:
        """No two reads are equal, since code divides by the time between them.

        The ticks are kept apart from the world's time, so that an extra read moves no decision.
        """
        world = self._world
        if self.imports or (frame and frame.f_globals.get("__name__") == "logging"):
            return world.now_ns + world.lead_ns
        if world.now_ns != self._read_at_ns:
            self._reads = 0
        elif (reads := self._reads + 1) <= _FREE_READS:
            self._reads, world.lead_ns = reads, world.lead_ns + _TICK_NS
        else:
            self._reads = reads
            world.now_ns += _TICK_NS + reads // _READS_PER_EXTRA_NS
        self._read_at_ns = world.now_ns
        return world.now_ns + world.lead_ns

    def wall_ns(self, frame: FrameType | None) -> int:
        return _EPOCH_NS + self.timer_ns(frame)

    def sleep(self, seconds: float) -> None:
        if seconds < 0:
            raise ValueError("sleep length must be non-negative")
        if not self.imports:
            self._world.clock.sleep(float(seconds))
            # So that rounding cannot make the sleep seem short.
            self._world.lead_ns += _TICK_NS

    def draw(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """The `random` module's function `name`. Once seeded, it gives what it would anywhere."""
        self._module_draws += 1
        needs_state = name in ("seed", "getstate", "setstate") or self._module_draws > _MAX_TAPED_DRAWS
        if needs_state and isinstance(self._module_generator, RecordedRandom):
            self._module_generator = random.Random()
        return getattr(self._module_generator, name)(*args, **kwargs)

    def note_seeded(self, generator: random.Random, *, by_user: bool) -> None:
        if by_user:
            self._seeded[id(generator)] = generator
        else:
            self._seeded.pop(id(generator), None)

    def require_seeded(self, generator: random.Random) -> None:
        """A generator that this run has not seeded, even an old one, gets a seed from the tape."""
        if id(generator) not in self._seeded:
            seed = int.from_bytes(self._world.choose_bytes("random.seed", _SEED_BYTES))
            self._undo.callback(_restorer(generator))
            self._seeded[id(generator)] = generator
            _random.Random.seed(generator, seed)


def _restorer(generator: random.Random) -> Callable[[], None]:
    state, spare_draw = _random.Random.getstate(generator), getattr(generator, "gauss_next", None)

    def restore() -> None:
        _random.Random.setstate(generator, state)
        generator.gauss_next = spare_draw  # type: ignore[attr-defined]

    return restore
