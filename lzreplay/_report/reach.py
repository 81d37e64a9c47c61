"""What a check reached, in a few lines."""

from collections.abc import Iterator

from lzreplay._check.report import Report


def reach_lists(report: Report) -> Iterator[tuple[str, list[str]]]:
    """Each heading with its items. The terminal and the page show those that have any."""
    reach = report.reach
    yield "Event types that the code declares and the source lacks", reach.event_types_unseen
    yield "Handlers that never ran", reach.handlers_not_run
