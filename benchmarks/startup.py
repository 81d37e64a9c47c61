"""Time `import lzreplay` and `lzreplay --help` beside a bare interpreter's start.

    python benchmarks/startup.py

Each figure is the least wall time of the rounds. The exit code is 1 if a ratio misses its target.
"""

import subprocess
import sys
import sysconfig
import time
from pathlib import Path

ROUNDS = 30
COMMANDS = {
    "python -c pass": ([sys.executable, "-c", "pass"], 1),
    "import lzreplay": ([sys.executable, "-c", "import lzreplay"], 5),
    "lzreplay --help": ([Path(sysconfig.get_path("scripts"), "lzreplay"), "--help"], 15),
}


def time_once(command):
    start_s = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_s


def main():
    rounds = [[time_once(command) for command, _ in COMMANDS.values()] for _ in range(ROUNDS)]
    least_s = [min(times) for times in zip(*rounds, strict=True)]
    missed = False
    for (name, (_, target)), seconds in zip(COMMANDS.items(), least_s, strict=True):
        ratio = seconds / least_s[0]
        missed |= ratio > target
        print(f"{name:18}{seconds * 1000:7.1f} ms {ratio:5.1f} times (at most {target})")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
