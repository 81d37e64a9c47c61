"""Choose, from the traced steps of two runs, the line that made a value differ."""

import linecache
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._proof.watching.writes import TraceStep


@dataclass(frozen=True)
class Blamed:
    """The line that a finding is to name."""

    location: str
    is_sure: bool
    remark: str | None = None


def only_writer(steps: Sequence[TraceStep], label: str | None) -> Blamed | None:
    """The line that made every write to the label's place, if one did."""
    writes = _writes(steps, label, _routes(steps, label, "named"))
    locations = {step.location for step in writes}
    return Blamed(writes[0].location, is_sure=True) if len(locations) == 1 and all(locations) else None


def writer(
    expected: Sequence[TraceStep],
    actual: Sequence[TraceStep],
    base_label: str,
    label: str | None,
    *,
    same_code: bool,
) -> Blamed | None:
    """The line behind a difference, from the steps of both sides. `base_label` is the first one's label."""
    base_routes, routes = _routes(expected, base_label, "named"), _routes(actual, label, "named")
    if not routes:
        # An attribute that has each side's value on that side is what `observe` shows.
        alike = _routes(expected, base_label, "alike")
        base_routes = routes = [route for route in _routes(actual, label, "alike") if route in alike]
    before, after = _writes(expected, base_label, base_routes), _writes(actual, label, routes)
    if after:
        line = _line_of(_parting_write(after, before), after)
        # Without the other side's writes, there is no telling which of several lines made the difference.
        is_open = not base_routes and len({step.location for step in after}) > 1
        return replace(line, is_sure=False) if line and is_open else line
    if before and same_code:
        return _line_of(_parting_write(before, after), before)
    return _in_place_of(before[-1], expected, actual) if before else None


def reads_before(
    line: Blamed | None, steps: Sequence[TraceStep], causes: Collection[str | None]
) -> list[TraceStep]:
    """The reads of these causes, up to the line's last write."""
    writes = [at for at, step in enumerate(steps) if step.digest and line and step.location == line.location]
    before = steps[: writes[-1]] if writes else steps
    return [step for step in before if step.kind == "read" and step.name in causes]


def nearest_line(
    finding: ReplayDivergence, parted: Sequence[TraceStep], steps: Sequence[TraceStep]
) -> Blamed | None:
    """The first line that gave anything another value, or else the event's handler."""
    cells = [step for step in parted if step.kind == "cell"]
    # What happens by chance need not happen again when it is traced.
    again = [step for step in reversed(steps) if _sets_label(step, finding.label)]
    # The event is decoded before it is handled, and observed after.
    calls = [step for step in steps if step.kind == "call" and step.seq == finding.seq]
    handlers = [step for step in reversed(calls) if step.name != "observe"] or calls
    nearest = [
        *(step for step in cells if _sets_label(step, finding.label)),
        *cells,
        *parted,
        *again,
        *handlers,
    ]
    return Blamed(nearest[0].location, is_sure=False) if nearest else None


def parting_steps(expected: Sequence[TraceStep], actual: Sequence[TraceStep]) -> list[TraceStep]:
    """The steps of `actual` that gave a name another value than it got at that turn in `expected`."""
    turns: dict[tuple[int, str, str], list[str | None]] = defaultdict(list)
    for step in reversed(expected):
        turns[step.seq, step.kind, step.name].append(step.digest)
    return [
        step
        for step in actual
        if step.digest
        and step.location
        and (not (left := turns[step.seq, step.kind, step.name]) or left.pop() != step.digest)
    ]


def _sets_label(step: TraceStep, label: str | None) -> bool:
    return step.kind == "cell" and step.name.lstrip("_") == (label or "").lstrip("_")


def written_by_observing(observed: Sequence[TraceStep], unobserved: Sequence[TraceStep]) -> Blamed | None:
    """The first write in a function that is not called at that event when nothing is observed."""
    called = {(step.seq, step.name) for step in unobserved if step.kind == "call"}
    observer = None
    for step in observed:
        if step.kind == "call":
            observer = None if (step.seq, step.name) in called else step
        elif observer and step.kind == "cell":
            return Blamed(step.location, is_sure=True)
    extra = (step for step in observed if step.kind == "call" and (step.seq, step.name) not in called)
    return next((Blamed(step.location, is_sure=False) for step in extra), None)


def _routes(steps: Sequence[TraceStep], label: str | None, kind: str) -> list[str]:
    last = steps[-1].seq if steps else None
    return [step.name for step in steps if (step.seq, step.kind, step.label) == (last, kind, label)]


def _writes(steps: Sequence[TraceStep], label: str | None, routes: Sequence[str]) -> list[TraceStep]:
    """The writes along the first of the routes that has any."""
    writes = [step for step in steps if step.kind in ("write", "near") and step.label == label]
    route = next((route for route in routes if any(step.name == route for step in writes)), None)
    return [step for step in writes if step.name == route]


def _parting_write(writes: Sequence[TraceStep], rivals: Sequence[TraceStep]) -> TraceStep:
    """The write from which on the place holds values that it never holds on the other side."""
    held = {(step.seq, step.digest) for step in rivals}
    agreed = max((at for at, step in enumerate(writes) if (step.seq, step.digest) in held), default=-1)
    parted = writes[agreed + 1 :] or writes[-1:]
    # Of several such lines in one event, one that the other side lacks is the likelier to have changed.
    texts = set(map(_text, {step.location for step in rivals}))
    new = (step for step in parted if step.seq == parted[0].seq and _text(step.location) not in texts)
    return next(new, parted[0])


def _line_of(write: TraceStep, writes: Sequence[TraceStep]) -> Blamed | None:
    """The line of a write. None if a library made it, or it was not seen."""
    if not write.location:
        return None
    return Blamed(write.location, write.kind == "write" or len({step.location for step in writes}) == 1)


def _in_place_of(write: TraceStep, old: Sequence[TraceStep], new: Sequence[TraceStep]) -> Blamed | None:
    """Where the new code was last seen on the way to a change that only the old code makes.

    The new code may write the place too, with the value that it had.
    """
    lines = [step for step in old if step.kind == "line" and step.seq == write.seq]
    reached = [step for step in new if step.kind == "line" and step.seq == write.seq]
    upto = next((at for at, step in enumerate(lines) if step.location == write.location), -1)
    for line in reversed(lines[: upto + 1]):
        if nearby := [step for step in reached if step.name == line.name and step.offset <= line.offset]:
            last = max(nearby, key=lambda step: step.offset)
            return Blamed(last.location, is_sure=False, remark="only the revision changes the value here")
    return None


def _text(location: str) -> str:
    file, _, number = location.rpartition(":")
    return linecache.getline(file, int(number)).strip() if number.isdigit() else ""
