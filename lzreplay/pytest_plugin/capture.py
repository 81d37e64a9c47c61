"""`--lzreplay-capture DIR` saves the logs that a suite makes, as sources."""

from __future__ import annotations

import hashlib
import logging
import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from lzreplay._sources.source import Capture

FLAG = "--lzreplay-capture"
_LONGEST_NAME = 100
_PROBLEMS_SHOWN = 10


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("lzreplay").addoption(
        FLAG, metavar="DIR", help="save the event stores and workflow histories that the tests make in DIR"
    )


def pytest_configure(config: pytest.Config) -> None:
    if (given := config.getoption(FLAG)) is not None:
        folder = config.invocation_params.dir / os.path.expanduser(given)
        if not given or folder.is_file():
            raise pytest.UsageError(f"{FLAG} takes a folder, not {given!r}")
        config.pluginmanager.register(_Capturing(config, folder))


def file_stem(test_id: str) -> str:
    """A name for a test's files that no other test has, even where a disk ignores case."""
    plain = re.sub(r"\.py::|::|/", ".", test_id)
    if (
        re.fullmatch(r"\w[\w/]*\.py(::\w+)+", test_id, re.ASCII)
        and plain.islower()
        and len(plain) <= _LONGEST_NAME
    ):
        return plain
    digest = hashlib.sha256(test_id.encode(errors="backslashreplace")).hexdigest()[:10]
    return f"{re.sub('[^A-Za-z0-9_.]+', '-', plain)[-_LONGEST_NAME:].strip('.-')}-{digest}"


class _Capturing(logging.Handler):
    """It is also the handler of the logger to which adapters say what they could not save."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        super().__init__(logging.WARNING)
        self._config, self._folder = config, folder
        self._earlier = set(map(str, folder.rglob("*")))
        self._active = ExitStack()
        self._captures: dict[str, Capture] = {}
        self._files: set[str] = set()
        self._problems: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self._problems.append(record.getMessage())

    def pytest_collection_finish(self) -> None:
        """Not sooner, since a test module may set variables that a library reads as it is imported."""
        from lzreplay._check.registry import broken_adapters, installed

        logger = logging.getLogger("lzreplay.capture")
        logger.addHandler(self)
        self._active.callback(logger.removeHandler, self)
        self._problems += broken_adapters()
        for name, adapter in installed().adapters.items():
            try:
                if capture := self._active.enter_context(adapter.capture()):
                    self._captures[name] = capture
            except Exception as error:
                self._failed(f"the adapter {name} cannot capture", error)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        for name, capture in self._captures.items():
            try:
                self._files.update(map(str, capture.save(self._folder, file_stem(nodeid))))
            except Exception as error:
                self._failed(f"{nodeid}: the adapter {name} could not save its logs", error)

    def pytest_sessionfinish(self) -> None:
        self._active.close()
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[FLAG] = (sorted(self._files), self._problems)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Under xdist, a worker has ended."""
        files, problems = getattr(node, "workeroutput", {}).get(FLAG, ((), ()))
        self._files.update(files)
        self._problems += problems

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from lzreplay._base.text import count, printable, redact

        def say(text: str, **colour: bool) -> None:
            terminalreporter.write_line(f"lzreplay: {printable(redact(text))}", **colour)

        sources: dict[str, set[str]] = {}
        for file in self._files:
            sources.setdefault(Path(os.path.relpath(file, self._folder)).parts[0], set()).add(file)
        for name, files in sorted(sources.items()):
            shown = os.path.relpath(self._folder / name, self._config.invocation_params.dir)
            kept = len(files & self._earlier)
            earlier = f", and kept {kept:,} from before (delete those to capture them afresh)" if kept else ""
            say(f"captured {count(len(files) - kept, 'file')} in {shown}{earlier}")
        if not sources and self._earlier:
            say("nothing new was captured. A file from before is kept: delete it to capture it afresh")
        elif not sources:
            say("nothing was captured: no test saved an aggregate or ran a workflow", red=True)
        problems = list(dict.fromkeys(self._problems))
        for problem in problems[:_PROBLEMS_SHOWN]:
            say(problem, yellow=True)
        if len(problems) > _PROBLEMS_SHOWN:
            say(f"and {len(problems) - _PROBLEMS_SHOWN:,} more", yellow=True)

    def _failed(self, what: str, error: Exception) -> None:
        from lzreplay._base.text import describe_exception

        self._problems.append(f"{what}: {describe_exception(error)}")
