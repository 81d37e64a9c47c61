"""The parts of values that the rules could not read and had to leave out, for the report to name."""

_gaps: set[str] = set()


def note_gap(name: str) -> None:
    _gaps.add(name)


def take_gaps() -> set[str]:
    """Those noted in this process since the last call."""
    taken = set(_gaps)
    _gaps.difference_update(taken)
    return taken
