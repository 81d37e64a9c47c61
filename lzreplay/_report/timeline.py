"""A stream's checkpoints by label, cut down to those around its divergences."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from lzreplay._fingerprint.checkpoints import CheckpointReader, StreamRecord
from lzreplay._fingerprint.divergence import ReplayDivergence

_AROUND = 8
_MOST_COLUMNS = 48
_MOST_ROWS = 40


@dataclass(frozen=True)
class Timeline:
    """A column of None stands for checkpoints that are left out.

    A mark is `absent`, `same` or `changed`, as expected; or `diverged`, with `unknown` after it.
    """

    stream: str
    columns: list[int | None]
    rows: dict[str, list[str]]
    first_divergence: int | None
    hidden_rows: int


def build_timeline(record: StreamRecord, findings: Sequence[ReplayDivergence]) -> Timeline:
    diverged_at: dict[str, int] = {}
    for finding in findings:
        diverged_at.setdefault(finding.label or f"({finding.kind})", finding.seq)
    labels = list(dict.fromkeys([*diverged_at, *sorted(record.labels)]))
    shown = labels[:_MOST_ROWS]
    columns = _columns(record, shown, sorted(set(diverged_at.values())))
    rows = {
        label: [_mark(column, label, diverged_at.get(label)) if column else "gap" for column in columns]
        for label in shown
    }
    first = min(diverged_at.values(), default=None)
    seqs = [column[0] if column else None for column in columns]
    return Timeline(record.id, seqs, rows, first, len(labels) - len(shown))


_Column = tuple[int, dict[str, str]]


def _columns(record: StreamRecord, labels: list[str], divergences: list[int]) -> list[_Column | None]:
    columns: list[_Column | None] = []
    recent: deque[_Column] = deque(maxlen=_AROUND)
    present: set[str] = set()
    coming = deque(divergences)
    to_take, passed_over = 0 if divergences else _MOST_COLUMNS, 0
    for seq, changes in CheckpointReader(record):
        if len(columns) >= _MOST_COLUMNS or not (to_take or coming):
            return [*columns, None]
        while coming and coming[0] <= seq:
            columns += [None, *recent] if passed_over > len(recent) else recent
            recent.clear()
            to_take, passed_over = _AROUND + 1, 0
            if (between := coming.popleft()) < seq:
                columns.append((between, dict.fromkeys(present, "same")))
        marks = dict.fromkeys(present, "same")
        marks |= {label: "changed" if changes[label] else "absent" for label in labels if label in changes}
        present = {label for label, mark in marks.items() if mark != "absent"}
        if to_take:
            columns.append((seq, marks))
            to_take -= 1
        else:
            recent.append((seq, marks))
            passed_over += 1
    # A replay that raised has no checkpoint where it did.
    gap = [None] if passed_over > len(recent) else []
    return [*columns, *gap, *recent, *((seq, {}) for seq in coming)]


def _mark(column: _Column, label: str, diverged_at: int | None) -> str:
    seq, marks = column
    if diverged_at is None or seq < diverged_at:
        return marks.get(label, "absent")
    return "diverged" if seq == diverged_at else "unknown"
