"""Count the lines and branches of replay code that ran, and save them, through coverage.py."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import coverage

from lzreplay._base.atomic import atomic_path
from lzreplay._reach.lines import Counts, FileCounts, name_of
from lzreplay._reach.reach import Reach
from lzreplay._reach.replay_code import ReplayCode
from lzreplay._reach.tracer import Trace
from lzreplay.errors import ReplayUsageError

# The name of a table, which a data file has on its first page.
_MARK, _HEAD_BYTES = b"coverage_schema", 2**16


def count_branches(reach: Reach) -> Counts:
    """The user's own settings for coverage.py are not read, since they are about tests."""
    bodies = defaultdict[str, set[int]](set)
    # To coverage.py, a function on one line branches to the next statement of its module.
    heads = set[tuple[str, int]]()
    for one in ReplayCode(reach).functions:
        lines = range(one.node.body[0].lineno, one.node.end_lineno + 1)
        bodies[file := os.path.realpath(one.outline.path)].update(lines)
        heads.add((file, one.node.lineno))
    arcs = _arcs_by_file(reach.trace)
    # It would never close a database in memory.
    with tempfile.TemporaryDirectory(prefix="lzreplay-") as folder:
        analyst = coverage.Coverage(data_file=os.path.join(folder, "data"), branch=True, config_file=False)
        analyst.get_data().add_arcs(arcs)
        counts = []
        for file, body in sorted(bodies.items()):
            _, statements, _, missing, _ = analyst.analysis2(file)
            branches = {
                line: ways
                for line, ways in analyst.branch_stats(file).items()
                if line in body and (file, line) not in heads
            }
            statements, missing = (sorted(body.intersection(some)) for some in (statements, missing))
            counts.append(FileCounts(file, name_of(file), statements, missing, branches, arcs[file]))
    return Counts(counts)


def write_data(counts: Iterable[Counts], path: Path) -> None:
    """Write one data file of coverage.py's. It replaces only an earlier one."""
    try:
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as earlier:
                if _MARK not in earlier.read(_HEAD_BYTES):
                    raise ReplayUsageError(
                        f"{path} is not a data file of coverage.py's, so --reach-data will not replace it"
                    )
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ReplayUsageError(f"cannot write {path}: {error.strerror}") from error
    with atomic_path(path, overwrite=True) as draft:
        data = coverage.CoverageData(str(draft))
        for one in counts:
            data.add_arcs({file.path: file.arcs for file in one.files})
            data.touch_files([file.path for file in one.files])


def _arcs_by_file(trace: Trace) -> defaultdict[str, set[tuple[int, int]]]:
    arcs = defaultdict[str, set[tuple[int, int]]](set)
    real = {file: os.path.realpath(file) for file in {file for file, _, _ in trace.arcs}}
    for file, start, end in trace.arcs:
        arcs[real[file]].add((start, end))
    return arcs
