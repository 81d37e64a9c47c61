"""Choose, from the traced writes to a place, the line that made it differ."""

import linecache
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lzreplay.proof.writes import Step


@dataclass(frozen=True)
class Line:
    location: str
    is_sure: bool
    remark: str | None = None


def only_writer(steps: Sequence[Step], label: str | None) -> Line | None:
    """The line that made every write to the label's place, if one did."""
    writes = _writes(steps, label, _routes(steps, label, "named"))
    locations = {step.location for step in writes}
    return Line(writes[0].location, is_sure=True) if len(locations) == 1 and all(locations) else None


def writer(
    expected: Sequence[Step], actual: Sequence[Step], base_label: str, label: str | None, *, same_code: bool
) -> Line | None:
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


def _routes(steps: Sequence[Step], label: str | None, kind: str) -> list[str]:
    last = steps[-1].seq if steps else None
    return [step.name for step in steps if (step.seq, step.kind, step.label) == (last, kind, label)]


def _writes(steps: Sequence[Step], label: str | None, routes: Sequence[str]) -> list[Step]:
    """The writes along the first of the routes that has any."""
    writes = [step for step in steps if step.kind in ("write", "near") and step.label == label]
    route = next((route for route in routes if any(step.name == route for step in writes)), None)
    return [step for step in writes if step.name == route]


def _parting_write(writes: Sequence[Step], rivals: Sequence[Step]) -> Step:
    """The write from which on the place holds values that it never holds on the other side."""
    held = {(step.seq, step.digest) for step in rivals}
    agreed = max((at for at, step in enumerate(writes) if (step.seq, step.digest) in held), default=-1)
    parted = writes[agreed + 1 :] or writes[-1:]
    # Of several such lines in one event, one that the other side lacks is the likelier to have changed.
    texts = set(map(_text, {step.location for step in rivals}))
    new = (step for step in parted if step.seq == parted[0].seq and _text(step.location) not in texts)
    return next(new, parted[0])


def _line_of(write: Step, writes: Sequence[Step]) -> Line | None:
    """A write with no location was a library's, or was not seen."""
    if not write.location:
        return None
    return Line(write.location, write.kind == "write" or len({step.location for step in writes}) == 1)


def _in_place_of(write: Step, old: Sequence[Step], new: Sequence[Step]) -> Line | None:
    """Where the new code was last seen on the way to a change that only the old code makes.

    The new code may write the place too, with the value that it had.
    """
    lines = [step for step in old if step.kind == "line" and step.seq == write.seq]
    reached = [step for step in new if step.kind == "line" and step.seq == write.seq]
    upto = next((at for at, step in enumerate(lines) if step.location == write.location), -1)
    for line in reversed(lines[: upto + 1]):
        if nearby := [step for step in reached if step.name == line.name and step.offset <= line.offset]:
            last = max(nearby, key=lambda step: step.offset)
            return Line(last.location, is_sure=False, remark="only the revision changes the value here")
    return None


def _text(location: str) -> str:
    file, _, number = location.rpartition(":")
    return linecache.getline(file, int(number)).strip() if number.isdigit() else ""
