"""What a search of the outbox example costs, against another release.

    python benchmarks/search.py PYTHON

PYTHON is an interpreter that has lzreplay 0.1.0. It exits 1 if the target is missed. Times are the CPU
time of a whole process, imports included. The two take turns, and each has its best of three.
"""

import sys
from pathlib import Path

from processes import measure

EXAMPLE = Path(__file__).parents[1] / "examples" / "simulation"
SEEDS = 1000
MAX_RATIO = 1.5


def cpu_s(python: str, case: str) -> float:
    search = f"lzreplay.sim.search_seeds(outbox.{case}, {SEEDS})"
    program = f"import outbox, lzreplay.sim; assert {search}.seeds_run == {SEEDS}"
    return measure("-c", program, cwd=EXAMPLE, python=python).cpu_s


def main(released: str) -> int:
    ratios = []
    for case in ("buggy", "fixed"):
        turns = [(cpu_s(released, case), cpu_s(sys.executable, case)) for _ in range(3)]
        before_s, now_s = map(min, zip(*turns, strict=True))
        ratios.append(now_s / before_s)
        print(f"outbox:{case}: {now_s:.2f} s against {before_s:.2f} s, or {ratios[-1]:.2f} times")
    return 0 if max(ratios) <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main(str(Path(sys.argv[1]).absolute())) if len(sys.argv) == 2 else __doc__)
