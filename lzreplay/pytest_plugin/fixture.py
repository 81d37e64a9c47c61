"""The `replay` fixture, and the two flags that let it write fingerprints."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from lzreplay.pytest_plugin import RECORD_FLAG, REPLACE_FLAG, REPLACED, WROTE

if TYPE_CHECKING:
    from lzreplay.pytest_plugin.replay import Replay


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lzreplay")
    group.addoption(RECORD_FLAG, action="store_true", help="record the fingerprints that are missing")
    group.addoption(
        REPLACE_FLAG,
        action="append",
        default=[],
        metavar="TEST_ID",
        help="record this one test's fingerprints again; repeatable",
    )


def pytest_configure(config: pytest.Config) -> None:
    is_xdist_worker = hasattr(config, "workerinput")
    if (config.getoption(RECORD_FLAG) or config.getoption(REPLACE_FLAG)) and not is_xdist_worker:
        config.pluginmanager.register(_WriteSummary(config.getoption(REPLACE_FLAG)))


@pytest.fixture
def replay(request: pytest.FixtureRequest) -> Replay:
    """`replay.verify(subject, log)`, with its fingerprint beside the test, and `replay.prove(...)`."""
    from lzreplay.pytest_plugin.replay import Replay

    return Replay(request.node)


class _WriteSummary:
    def __init__(self, to_replace: list[str]) -> None:
        self._unmatched = set(to_replace)
        self._written: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._written.update(str(value) for name, value in report.user_properties if name == WROTE)
        self._unmatched.difference_update(value for name, value in report.user_properties if name == REPLACED)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._unmatched and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for path in sorted(self._written):
            terminalreporter.write_line(f"lzreplay: recorded {path}")
        for test_id in sorted(self._unmatched):
            message = (
                f"lzreplay: nothing was replaced for {test_id}. {REPLACE_FLAG} takes one test's exact id."
            )
            terminalreporter.write_line(message, red=True)
