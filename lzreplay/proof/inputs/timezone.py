"""Move the process to another time zone."""

import os
import time
from contextlib import ExitStack

# POSIX rules, which need no zone files: the two ends of the map, odd minutes, and summer time.
_ZONES = [
    ("UTC+14", "LZA-14"),
    ("UTC-11:30", "LZB+11:30"),
    ("UTC-5 with summer time", "LZC+5LZD,M3.2.0,M11.1.0"),
    ("UTC+5:45", "LZE-5:45"),
    ("UTC", "UTC0"),
]
CAN_VARY = hasattr(time, "tzset")


def describe(level: int) -> str:
    return f"in the time zone {_ZONES[(level - 1) % len(_ZONES)][0]}"


def install(stack: ExitStack, level: int) -> None:
    if level and CAN_VARY:
        stack.callback(_move_to, os.environ.get("TZ"))
        _move_to(_ZONES[(level - 1) % len(_ZONES)][1])


def _move_to(zone: str | None) -> None:
    if zone is None:
        os.environ.pop("TZ", None)
    else:
        os.environ["TZ"] = zone
    time.tzset()
