"""What the benchmarks of whole commands share. It needs Linux or macOS."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

LZREPLAY = ("-m", "lzreplay")


@dataclass(frozen=True)
class Cost:
    """The CPU time includes a command's workers, and the peak is that of its largest process."""

    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str


def measure(*arguments: object, cwd: Path, exit_code: int = 0, python: str = sys.executable) -> Cost:
    """Run Python once, and end the benchmark unless it gives `exit_code`."""
    started_s = time.perf_counter()
    command = [python, *map(str, arguments)]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != exit_code:
        sys.exit(f"{command} gave exit code {process.returncode}:\n{output}")
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Cost(time.perf_counter() - started_s, usage.ru_utime + usage.ru_stime, peak_mb, output)


def best_of(rounds: int, *arguments: object, cwd: Path, exit_code: int = 0) -> Cost:
    """The least of each time over the rounds, and the highest peak."""
    costs = [measure(*arguments, cwd=cwd, exit_code=exit_code) for _ in range(rounds)]
    return Cost(
        min(cost.wall_s for cost in costs),
        min(cost.cpu_s for cost in costs),
        max(cost.peak_mb for cost in costs),
        costs[-1].output,
    )


def commit(folder: Path, path: str) -> None:
    """Make `folder` a repository whose only commit holds `path`."""
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
    for command in (["init", "-q"], ["add", path], ["commit", "-qm", "Add the subjects"]):
        subprocess.run([*git, *command], cwd=folder, check=True)
