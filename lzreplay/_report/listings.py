"""Source code for the page, with each line marked as reached or not."""

import linecache
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from lzreplay._reach.lines import ChangedLine, ChangedLines, Counts, FileCounts

_CONTEXT_LINES = 2


class Row(NamedTuple):
    text: str
    kind: str = "plain"
    note: str = ""


def changed_files(root: Path, changed: ChangedLines) -> Iterator[tuple[str, list[Row]]]:
    """Deleted lines come last, since their numbers are the revision's."""
    for name, group in groupby(changed.lines, lambda line: line.file):
        lines = list(group)
        marks = {line.number: _mark(line) for line in lines if not line.is_deleted}
        rows = _listing(str(root / name), marks, sign="+")
        deleted = [Row(_numbered(one.number, "-", one.text), *_mark(one)) for one in lines if one.is_deleted]
        if deleted:
            rows += [Row("Deleted from the revision:", "gap"), *deleted]
        yield name, rows


def counted_files(counts: Counts) -> Iterator[tuple[FileCounts, list[Row]]]:
    for file in counts.files:
        marks = dict.fromkeys(file.statements, ("reached", ""))
        marks |= dict.fromkeys(file.partial, ("partial", "a branch was not taken"))
        marks |= dict.fromkeys(file.missing, ("unreached", "not reached"))
        yield file, _listing(file.path, marks, sign=" ")


def _mark(line: ChangedLine) -> tuple[str, str]:
    return ("reached", "reached") if line.is_reached else ("unreached", "not reached")


def _listing(path: str, marks: Mapping[int, Sequence[str]], *, sign: str) -> list[Row]:
    """The marked lines, and those around them."""
    linecache.checkcache(path)
    shown = {line + step for line in marks for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
    rows: list[Row] = []
    for number, text in enumerate(linecache.getlines(path), 1):
        if number in shown:
            if rows and number - 1 not in shown:
                rows.append(Row("   …", "gap"))
            rows.append(
                Row(_numbered(number, sign if number in marks else " ", text), *marks.get(number, ()))
            )
    return rows


def _numbered(number: int, sign: str, text: str) -> str:
    return f"{number:4d} {sign} {text.rstrip().expandtabs(4)}"
