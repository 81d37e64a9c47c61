"""Tell people how a run went."""

from collections.abc import Mapping

from lzreplay._base.text import count, printable, redact
from lzreplay.sim._recording.tape import FAULT_PREFIX, RESERVED_PREFIX, TraceEvent, format_time
from lzreplay.sim._runs.outcome import RunReport
from lzreplay.sim._searching.search import SearchResult

_EVENTS_SHOWN = 10
_PAYLOAD_WIDTH = 100


def describe_size(report: RunReport) -> str:
    return f"{count(len(report.tape), 'decision')}, {count(len(report.injected_faults), 'injected fault')}"


def describe_variety(result: SearchResult) -> str:
    fired = ", ".join(f"{site} ({number:,})" for site, number in sorted(result.faults_fired.items()))
    faults = f"Faults fired: {fired}." if fired else "No fault fired."
    return f"{count(result.schedules, 'distinct schedule')}. {faults}"


def describe_excused(seeds_by_error: Mapping[str, int]) -> str:
    errors = ", ".join(f"{error} ({count(seeds, 'seed')})" for error, seeds in sorted(seeds_by_error.items()))
    return f"Errors excused, as they might yet have been handled: {errors}."


def last_events(report: RunReport) -> list[str]:
    """The scenario's own events and the faults, which are the story. The rest is machinery."""
    story = [
        event
        for event in report.trace
        if event.name.startswith(FAULT_PREFIX) or not event.name.startswith(RESERVED_PREFIX)
    ]
    earlier = len(story) - _EVENTS_SHOWN
    lines = [format_event(event, _PAYLOAD_WIDTH) for event in story[-_EVENTS_SHOWN:]]
    return [f"{'...':>13}  {count(earlier, 'earlier event')}", *lines] if earlier > 0 else lines


def format_event(event: TraceEvent, width: int | None = None) -> str:
    payload = "" if event.payload_json == "null" else redact(event.payload_json)
    if width is not None and len(payload) > width:
        payload = payload[: width - 3] + "..."
    return printable(f"{format_time(event.time_ns):>13}  {event.name} {payload}".rstrip())
