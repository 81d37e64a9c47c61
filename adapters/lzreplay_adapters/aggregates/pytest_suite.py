"""The hooks behind `--lzreplay-check-saves`. Their wrappers need pytest 8, so they load only on request."""

from collections.abc import Generator
from typing import Any

import pytest
from eventsourcing.application import Application

from lzreplay.adapter import count, load_object
from lzreplay_adapters.aggregates.saves import SaveCheck


class SuiteCheck:
    """A test with `marker` is left alone."""

    def __init__(self, config: pytest.Config, marker: str) -> None:
        self._config, self._marker = config, marker
        self._unreported = self._checked = self._tests_left_alone = 0
        self._used_projectors: set[int] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, Any]:
        return (yield from self._checking(item))

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        # On the report, the count reaches the main process under pytest-xdist too.
        report.lzreplay_saves, self._unreported = self._unreported, 0
        report.lzreplay_projectors = sorted(self._used_projectors)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._checked += getattr(report, "lzreplay_saves", 0)
        self._used_projectors.update(getattr(report, "lzreplay_projectors", ()))
        self._tests_left_alone += report.when == "call" and self._marker in report.keywords

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        ran_tests = not (self._config.option.collectonly or hasattr(self._config, "workerinput"))
        if ran_tests and not self._checked and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        line = f"lzreplay compared {count(self._checked, 'saved aggregate')} with the stored events"
        if not self._checked:
            line = (
                "lzreplay: no test saved an aggregate, so --lzreplay-check-saves checked nothing, and fails"
            )
        if globs := self._config.getoption("lzreplay_ignore_attribute"):
            line += f". Ignored: {', '.join(globs)}"
        given = enumerate(self._config.getoption("lzreplay_projector"))
        if unused := [name for index, name in given if index not in self._used_projectors]:
            line += f". Projectors that rebuilt nothing: {', '.join(unused)}"
        if self._tests_left_alone:
            line += f". Left unchecked: {count(self._tests_left_alone, 'test')}"
        if not self._config.option.collectonly:
            terminalreporter.write_line(line, red=not self._checked)

    def _checking(self, item: pytest.Item) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        if item.get_closest_marker(self._marker):
            return (yield)
        projectors = map(load_object, self._config.getoption("lzreplay_projector"))
        ignore = self._config.getoption("lzreplay_ignore_attribute")
        check = SaveCheck(Application, projectors, ignore, may_be_idle=True)
        try:
            with check:
                return (yield)
        finally:
            self._unreported += check.checked
            self._used_projectors |= check.comparer.used
