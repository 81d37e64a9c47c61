"""What a check reached, in a few lines."""

from collections.abc import Iterator

from lzreplay._check.report import Report


def reach_lists(report: Report) -> Iterator[tuple[str, list[str]]]:
    """Each heading with its items. The terminal and the page show those that have any."""
    reach = report.reach
    if changed := reach.changed_lines:
        yield "Changed lines that were not reached", list(map(str, changed.unreached))
        yield "Changed lines that were reached", list(map(str, changed.reached))
    if counts := reach.counts:
        shares = {"lines": counts.lines, "branches": counts.branches}
        yield (
            "Replay code reached",
            [f"{one['reached']:,} of {one['total']:,} {name}" for name, one in shares.items()],
        )
        yield "Lines that never ran", counts.unreached
        yield "Lines with a branch that was never taken", counts.partial
    if unseen := reach.event_types_unseen:
        seen = [
            f"{name} ({n:,})" for name, n in sorted(reach.event_types.items()) if name in reach.declared_types
        ]
        yield (
            f"{len(reach.declared_types) - len(unseen):,} of {len(reach.declared_types):,} event types seen",
            seen,
        )
        yield f"Event types not seen ({len(unseen):,} of {len(reach.declared_types):,} in the code)", unseen
    if idle := reach.handlers_not_run:
        yield f"Handlers that never ran ({len(idle):,} of {len(reach.handlers):,})", idle


def tally_lines(report: Report) -> list[str]:
    return [line for tally in report.reach.tallies.values() for line in tally.lines()]
