"""Collect the config, with one test for each action of each check."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from lzreplay._project.config import Project

FLAG = "--lzreplay-checks"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("lzreplay").addoption(
        FLAG, action="store_true", help="also run the checks of lzreplay's config, as tests"
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """A config that is named on the command line, as a test's id names it."""
    if file_path.name in ("lzreplay.toml", "pyproject.toml") and parent.session.isinitpath(file_path):
        return ConfigFile.from_parent(parent, path=file_path)
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> None:
    if config.getoption(FLAG) and not any(isinstance(item, CheckTest) for item in items):
        from lzreplay._project.config import load_project
        from lzreplay.errors import ReplayProofError

        try:
            file = load_project(config.invocation_params.dir).file
        except ReplayProofError as error:
            raise pytest.UsageError(f"{FLAG}: {error}") from None
        items += session.genitems(ConfigFile.from_parent(session, path=file))


class ConfigFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from lzreplay._project.config import parse_project, read_text
        from lzreplay.errors import ReplayProofError

        try:
            project = parse_project(self.path.resolve(), read_text(self.path))
        except ReplayProofError as error:
            raise self.CollectError(str(error)) from None
        if not project or not project.tables:
            raise self.CollectError(f"{self.path.name} has no checks. To find some: lzreplay init")
        for name in project.tables:
            try:
                actions = project.actions(name)
            except ReplayProofError:
                # Its test reports the fault, and the other checks still run.
                actions = ["check"]
            for action in actions:
                yield CheckTest.from_parent(self, name=f"{name}[{action}]", job=(project, name, action))


class CheckTest(pytest.Item):
    def __init__(self, *, job: tuple[Project, str, str], **node: Any) -> None:
        super().__init__(**node)
        self._project, self._check, self._action = job

    def runtest(self) -> None:
        from lzreplay._base.text import printable
        from lzreplay._project.checking import check_project
        from lzreplay._project.config import ACTIONS
        from lzreplay._report.terminal import report_lines

        run = [self._action] if self._action in ACTIONS else []
        (result,) = check_project(self._check, project=self._project, run=run).results
        text = "\n".join(map(printable, report_lines(result.report)))
        if not result.report.passed:
            pytest.fail(text, pytrace=False)
        self.add_report_section("call", "lzreplay", text)
        if result.action != self._action:
            pytest.skip("the subject is new in this branch, so there is nothing to compare it with")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
