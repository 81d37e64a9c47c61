"""The flag that scales every `sim_test`, and what those that pass have to say in pytest's summary."""

from __future__ import annotations

import argparse

import pytest

SEEDS_FLAG = "--lzreplay-seeds"
# A note travels as a property of a test's report, which reaches xdist's controller.
NOTE = "lzreplay_sim_note"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("lzreplay").addoption(
        SEEDS_FLAG, type=_seed_count, metavar="N", help="run N seeds in every sim_test"
    )


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    for report in terminalreporter.stats.get("passed", []):
        for name, line in getattr(report, "user_properties", ()):
            if name == NOTE:
                terminalreporter.write_line(f"lzreplay: {line}")


def _seed_count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**63:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seeds, which is 1 or more")
    return int(text)
