"""What a scenario is given: choices, a trace, a clock, and machines to run things on and to break."""

import inspect
import random
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple, NoReturn
from uuid import UUID

from lzreplay.errors import ReplayUsageError
from lzreplay.sim._machines.machine import Machine, Node, running_loop
from lzreplay.sim._network.hosts import SCENARIO
from lzreplay.sim._network.routes import Network
from lzreplay.sim._recording.decider import Decider
from lzreplay.sim._recording.faults import Faults, require_probability, to_nanoseconds
from lzreplay.sim._recording.selectors import Exact, Seeded
from lzreplay.sim._recording.tape import (
    FAULT_PREFIX,
    RESERVED_PREFIX,
    SOMETIMES_EVENT,
    U64_LIMIT,
    Decision,
    require_int,
    require_site_id,
)
from lzreplay.sim._scheduling.process import PROCESS, Process, require_alive
from lzreplay.sim._scheduling.threads import sleep_among_threads


class RecordedRandom(random.Random):
    """Each draw is a decision."""

    def __init__(self, recorder: Decider) -> None:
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


EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


class Clock:
    """Virtual time, in the shapes that `time` and `datetime` give it."""

    def __init__(self, recorder: Decider) -> None:
        self._recorder = recorder

    def monotonic_ns(self) -> int:
        return self._recorder.now_ns

    def monotonic(self) -> float:
        return self._recorder.now_ns / 10**9

    def time(self) -> float:
        return EPOCH.timestamp() + self.monotonic()

    def now(self, tz: tzinfo = UTC) -> datetime:
        return (EPOCH + timedelta(microseconds=self._recorder.now_ns // 1000)).astimezone(tz)

    def advance_ns(self, duration_ns: int) -> None:
        require_int("the duration", duration_ns, 0, U64_LIMIT - 1)
        self._recorder.now_ns += duration_ns

    def sleep(self, duration_s: float) -> None:
        """Let time pass at once. Like `time.sleep`, it lets no other task run, unless it is on a thread."""
        duration_ns = to_nanoseconds("the duration", duration_s)
        if not sleep_among_threads(duration_ns):
            self._recorder.now_ns += duration_ns


class Invariant(NamedTuple):
    name: str
    holds: Callable[[], object]
    process: Process | None

    def replaces(self, earlier: "Invariant") -> bool:
        if self.name != earlier.name or self.process is None or earlier.process is None:
            return False
        return self.process.node == earlier.process.node and not earlier.process.alive


class World(Decider):
    """Draws from `seed`, or, given `replay`, takes every selection from that tape."""

    def __init__(
        self,
        seed: int = 0,
        *,
        seed_schedule: Iterable[tuple[int, int, int]] = (),
        replay: Iterable[Decision] | None = None,
        faults: Faults | None = None,
    ) -> None:
        seeded = Seeded(seed, seed_schedule)
        super().__init__(seeded if replay is None else Exact(replay), faults or Faults())
        self.clock = Clock(self)
        self.random = RecordedRandom(self)
        self._network = Network(self)
        self._machines: dict[str, Machine] = {}
        self.invariants: list[Invariant] = []
        self._conditions_seen: set[tuple[str, bool]] = set()

    def record(self, name: str, payload: object = None, /, **fields: object) -> None:
        """Add an event to the trace. A replay must record the same one."""
        require_alive()
        if (
            not isinstance(name, str)
            or not name
            or not name.isprintable()
            or name.startswith(RESERVED_PREFIX)
        ):
            raise ReplayUsageError(
                f"{name!r} cannot name an event: use printable text, not starting with {RESERVED_PREFIX!r}"
            )
        if fields and payload is not None:
            raise ReplayUsageError(f"give {name!r} either a payload or keyword fields, not both")
        self.emit(name, fields or payload)

    def invariant(self, name: str, holds: Callable[[], object]) -> None:
        """From now on, fail the run after any step at which `holds()` raises or is false.

        Several may share a name. A process that starts again replaces those of its earlier life.
        """
        require_alive()
        _require_name("an invariant", name)
        if not callable(holds):
            raise ReplayUsageError(f"invariant {name!r} needs a function, to call after each step")
        added = Invariant(name, holds, PROCESS.get())
        self.invariants = [*(each for each in self.invariants if not added.replaces(each)), added]

    def sometimes(self, name: str, condition: object) -> None:
        """Fail a search in which this is reached, and `condition` is never true."""
        require_alive()
        _require_name("a condition", name)
        if inspect.isroutine(condition) or inspect.isawaitable(condition):
            raise ReplayUsageError(
                f"sometimes({name!r}) takes a value, and a function or coroutine is always true"
            )
        if (seen := (name, bool(condition))) not in self._conditions_seen:
            self.emit(SOMETIMES_EVENT, list(seen))
            self._conditions_seen.add(seen)

    def buggify(self, site_id: str, probability: float | None = None) -> bool:
        """Whether to take a rare path here. Never, and with no draw, while `faults.buggify` is 0."""
        require_site_id(site_id)
        probability = self.faults.buggify if probability is None else probability
        require_probability("probability", probability)
        return self.faults.buggify > 0 and self.inject(site_id, probability)

    def random_bytes(self, count: int) -> bytes:
        return self.random.randbytes(count)

    def uuid4(self) -> UUID:
        return UUID(bytes=self.choose_bytes("random.uuid", 16), version=4)

    def node(self, name: str) -> Node:
        """The machine of this name, which exists from its first mention."""
        if name not in self._machines:
            self._machines[name] = Machine(self, self._network, name)
        return self._machines[name].node

    def spawn(self, name: str, main: Callable[[Node], object], *, crashes: bool = True) -> Node:
        """Run `main(node)` as a process, and again at each restart."""
        node = self.node(name)
        self._machines[name].spawn(main, crashes=crashes)
        return node

    def crash(self, name: str) -> None:
        """Cut the node's power. Its process stays down until `restart`."""
        self._machine(name).crash()
        require_alive()

    def restart(self, name: str) -> None:
        """Start the node's process if it is down."""
        self._machine(name).restart()

    def signal(self, name: str, number: int) -> None:
        """Send a signal, such as `signal.SIGTERM`, to the node's process."""
        self._machine(name).signal(number)
        require_alive()

    def partition(self, side: str | Iterable[str], other_side: str | Iterable[str]) -> None:
        """Drop all messages between the two sides, those in flight included, until `heal`."""
        self._network.partition(self._names(side), self._names(other_side))

    def reset_connections(self, side: str | Iterable[str], other_side: str | Iterable[str]) -> None:
        """Break every TCP connection between the two sides. Both ends see a reset."""
        sides = self._names(side), self._names(other_side)
        self.emit(FAULT_PREFIX + "network.reset", [sorted(names) for names in sides])
        running_loop().kernel.reset_connections(*sides)

    def heal(self) -> None:
        self._network.heal()

    def stop_faults(self) -> None:
        """Inject nothing from now on, so that the system can be held to settling."""
        self.emit("sim.faults_stopped", None)
        self.faults = self.faults.calmed()

    def _names(self, side: str | Iterable[str]) -> list[str]:
        return [self._machine(name).node.name for name in ([side] if isinstance(side, str) else side)]

    def _machine(self, name: str) -> Machine:
        require_alive()
        if name == SCENARIO:
            self.node(name)
        if name not in self._machines:
            raise ReplayUsageError(f"there is no node named {name!r}, only {sorted(self._machines)}")
        return self._machines[name]


def _require_name(what: str, name: object) -> None:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ReplayUsageError(f"{name!r} cannot name {what}: use printable text")
