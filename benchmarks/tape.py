"""What a recorded choice costs, against `random.randrange` and as the tape grows.

    python benchmarks/tape.py

It exits 1 if a target is missed. Times are CPU time, and the best of three.
"""

import random
import sys
import time
from collections.abc import Callable

from lzreplay.sim import ReplayCapsule, ReplayIdentity, World, run_sim_case

LENGTHS = (2_000, 20_000, 200_000)
IDENTITY = ReplayIdentity(build="benchmark", sut="choices")

MIN_CHOICES_PER_S = 200_000
MAX_TIMES_RANDRANGE = 15
# A hundred times the length. A quadratic cost would grow a hundredfold, and caches account for less.
MAX_GROWTH = 2


def nanoseconds_each(length: int, work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        started = time.process_time_ns()
        work()
        times.append(time.process_time_ns() - started)
    return min(times) / length


def measure(length: int) -> dict[str, float]:
    def plain() -> None:
        generator = random.Random(1)
        for _ in range(length):
            generator.randrange(1000)

    def choose(world: World) -> None:
        for _ in range(length):
            world.choose_int_less_than("benchmark.choice", 1000)
        world.finish_replay()

    report = run_sim_case(choose)
    assert report.failure is None and len(report.tape) == length
    capsule = ReplayCapsule.encode(report, IDENTITY)
    work: dict[str, Callable[[], object]] = {
        "randrange": plain,
        "record": lambda: choose(World(1)),
        "replay": lambda: choose(World(replay=report.tape)),
        "encode": lambda: ReplayCapsule.encode(report, IDENTITY),
        "decode": lambda: ReplayCapsule.decode(capsule),
    }
    return {name: nanoseconds_each(length, function) for name, function in work.items()}


def main() -> int:
    rows = {length: measure(length) for length in LENGTHS}
    shortest, longest = rows[LENGTHS[0]], rows[LENGTHS[-1]]
    print(f"{'ns per choice':>14}", *(f"{name:>10}" for name in longest))
    for length, row in rows.items():
        print(f"{length:>14,}", *(f"{cost:>10,.0f}" for cost in row.values()))
    growth = {name: longest[name] / shortest[name] for name in longest}
    print(f"{'growth':>14}", *(f"{ratio:>10.2f}" for ratio in growth.values()))

    rate, ratio = 1e9 / longest["record"], longest["record"] / longest["randrange"]
    print(f"\n{rate:,.0f} recorded choices a second, at {ratio:.1f} times the cost of random.randrange")
    fast = rate >= MIN_CHOICES_PER_S or ratio <= MAX_TIMES_RANDRANGE
    return 0 if fast and max(growth["record"], growth["replay"]) <= MAX_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
