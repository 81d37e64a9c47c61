"""Under GitHub Actions, keep the values in our tests' reports from being taken for workflow commands."""

from __future__ import annotations

import os
from collections.abc import Generator
from traceback import walk_tb
from typing import Any

import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    outcome = yield
    if os.environ.get("GITHUB_ACTIONS") != "true" or outcome.excinfo or not _is_ours(item, call):
        return
    from lzreplay._report.github import defused

    report = outcome.get_result()
    report.sections = [(title, defused(text)) for title, text in report.sections]
    if report.failed and (harmless := defused(report.longreprtext)) != report.longreprtext:
        report.longrepr = harmless


def _is_ours(item: pytest.Item, call: pytest.CallInfo[None]) -> bool:
    """Whether we collected the test, or it failed within our code."""
    frames = walk_tb(call.excinfo.tb) if call.excinfo else ()
    modules = [type(item).__module__, *(str(frame.f_globals.get("__name__")) for frame, _ in frames)]
    return any(module.startswith("lzreplay.") for module in modules)
