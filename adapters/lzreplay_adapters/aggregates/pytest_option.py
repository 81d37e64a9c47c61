"""`pytest --lzreplay-check-saves` runs a whole existing suite under `check_saves`."""

from __future__ import annotations

import inspect

import pytest

from lzreplay_adapters.aggregates import TEST_FUNCTIONS

_MARKER = "lzreplay_unchecked_saves"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lzreplay")
    group.addoption(
        "--lzreplay-check-saves",
        action="store_true",
        help="Fail a test that saves an eventsourcing aggregate which its stored events do not rebuild.",
    )
    group.addoption(
        "--lzreplay-projector",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="A function that rebuilds immutable aggregates, for --lzreplay-check-saves. Repeatable.",
    )
    group.addoption(
        "--lzreplay-ignore-attribute",
        action="append",
        default=[],
        metavar="SELECTOR",
        help="An attribute for --lzreplay-check-saves to leave out. Repeatable.",
    )


def pytest_runtest_setup(item: pytest.Item) -> None:
    if function := getattr(item, "function", None):
        TEST_FUNCTIONS.add(getattr(inspect.unwrap(function), "__code__", None))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}: --lzreplay-check-saves leaves this test alone")
    if config.getoption("lzreplay_check_saves"):
        if int(pytest.__version__.partition(".")[0]) < 8:
            raise pytest.UsageError("--lzreplay-check-saves needs pytest 8 or newer")
        from lzreplay_adapters.aggregates.pytest_suite import SuiteCheck

        config.pluginmanager.register(SuiteCheck(config, _MARKER))
