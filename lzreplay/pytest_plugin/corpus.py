"""Collect each fixture of the corpora in the `lzreplay_corpus` setting as a test.

What pytest's own walk misses is added afterwards, so that `testpaths` and `norecursedirs` cannot leave
a corpus out unnoticed.
"""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from lzreplay.pytest_plugin import CORPUS_SETTING

if TYPE_CHECKING:
    from lzreplay.oracle.engine import EngineFactory


@dataclass(frozen=True)
class _Corpus:
    engine: str
    folder: Path

    def factory(self) -> EngineFactory:
        from lzreplay._base.loading import load_object

        factory: EngineFactory = load_object(self.engine)
        return factory

    def problem(self) -> str | None:
        """Why nothing would run. A malformed pair or a broken engine fails its own test instead."""
        from lzreplay.errors import ReplayProofError
        from lzreplay.oracle.corpus import NOTHING_RAN, is_unrunnable
        from lzreplay.oracle.pairs import find_pairs

        try:
            pairs = find_pairs(self.folder)
        except ReplayProofError as error:
            return str(error)
        with suppress(ReplayProofError):
            if all(is_unrunnable(self.factory(), pair) for pair in pairs):
                return NOTHING_RAN
        return None

    def fixture_paths(self) -> list[Path]:
        from lzreplay.errors import ReplayProofError
        from lzreplay.oracle.pairs import find_pairs

        try:
            return [pair.present_paths()[0] for pair in find_pairs(self.folder)]
        except ReplayProofError:
            return []


_CORPORA = pytest.StashKey[list[_Corpus]]()
_UNCONFIGURED = pytest.StashKey[set[Path]]()


def pytest_configure(config: pytest.Config) -> None:
    base = config.inipath.parent if config.inipath else config.rootpath
    corpora = config.stash[_CORPORA] = []
    for line in config.getini(CORPUS_SETTING):
        engine, _, folder = line.strip().partition(" ")
        if ":" not in engine or not folder:
            raise pytest.UsageError(
                f"{CORPUS_SETTING}: {line!r} is not ENGINE DIR, as in: shop.rules:engine corpus"
            )
        corpora.append(_Corpus(engine, Path(os.path.normpath(base / folder.strip()))))
    if corpora:
        config.addinivalue_line("markers", "corpus: a fixture of an lzreplay regression corpus")
        if str(base) not in sys.path:
            sys.path.append(str(base))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.endswith(".fixture.json") or file_path.name.startswith("."):
        return None
    if any(file_path.is_relative_to(corpus.folder) for corpus in parent.config.stash[_CORPORA]):
        return FixtureFile.from_parent(parent, path=file_path)
    if file_path.with_name(file_path.name.removesuffix("fixture.json") + "outcome.json").exists():
        parent.config.stash.setdefault(_UNCONFIGURED, set()).add(file_path.parent)
    return None


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Not a failure, since such a corpus may be run by the command, or be another tool's."""
    for folder in sorted(config.stash.get(_UNCONFIGURED, set())):
        from lzreplay._base.text import printable

        name = printable(os.path.relpath(folder, config.rootpath))
        terminalreporter.line(
            f"lzreplay: the corpus in {name} was not run. Set {CORPUS_SETTING} = ENGINE {name}", yellow=True
        )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> None:
    collected = {item.path for item in items if isinstance(item, FixtureTest)}
    for corpus in config.stash[_CORPORA]:
        if not _is_asked_for(corpus.folder, config):
            continue
        for path in corpus.fixture_paths():
            if path not in collected and not _is_ignored(path, session):
                collected.add(path)
                items += session.genitems(FixtureFile.from_parent(session, path=path))
        if not _is_ignored(corpus.folder, session) and (problem := corpus.problem()):
            nodeid = f"{corpus.folder.name}::corpus"
            items += session.genitems(
                NothingToRun.from_parent(
                    session, name="corpus", nodeid=nodeid, path=corpus.folder, problem=problem
                )
            )


def _is_asked_for(folder: Path, config: pytest.Config) -> bool:
    here = config.invocation_params.dir
    if config.args_source is not pytest.Config.ArgsSource.ARGS and here == config.rootpath:
        return True
    return any(folder.is_relative_to(os.path.normpath(here / argument)) for argument in config.args)


def _is_ignored(path: Path, session: pytest.Session) -> bool:
    config = session.config
    ignored = [os.path.abspath(each) for each in config.getoption("ignore") or ()]
    if any(path.is_relative_to(each) for each in ignored):
        return True
    # For a folder, the hook would also apply `norecursedirs`.
    return path.is_file() and bool(config.hook.pytest_ignore_collect(collection_path=path, config=config))


class FixtureFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from lzreplay.oracle.pairs import FixturePair

        name = FixturePair.at(self.path).name
        corpora = [each for each in self.config.stash[_CORPORA] if self.path.is_relative_to(each.folder)]
        for corpus in corpora:
            suffix = f"[{corpus.engine}]" if len(corpora) > 1 else ""
            yield FixtureTest.from_parent(self, name=name + suffix, corpus=corpus)


class _CorpusTest(pytest.Item):
    def __init__(self, **node: Any) -> None:
        super().__init__(**node)
        self.add_marker("corpus")

    def fail(self, lines: list[str], cause: BaseException | None = None) -> NoReturn:
        from lzreplay._base.text import printable, redact

        trace = ["", *"".join(traceback.format_exception(cause)).splitlines()] if cause else []
        raise pytest.fail.Exception(
            "\n".join(printable(redact(line)) for line in lines + trace), pytrace=False
        ) from None

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class FixtureTest(_CorpusTest):
    def __init__(self, *, corpus: _Corpus, **node: Any) -> None:
        super().__init__(**node)
        self._corpus = corpus

    def runtest(self) -> None:
        from lzreplay._base.text import printable
        from lzreplay.errors import ReplayProofError
        from lzreplay.oracle.corpus import Diverged, Match, run_pair
        from lzreplay.oracle.pairs import FixturePair
        from lzreplay.oracle.playthrough import Unrunnable
        from lzreplay.oracle.reports import accept_command, divergence_lines

        here = self.config.invocation_params.dir
        try:
            verdict = run_pair(self._corpus.factory(), FixturePair.at(self.path)).verdict
        except ReplayProofError as error:
            self.fail([str(error)])
        if isinstance(verdict, Unrunnable):
            pytest.skip(printable(f"{self.name}: {verdict}"))
        if isinstance(verdict, Diverged):
            pair = FixturePair.at(
                self.path.relative_to(here) if self.path.is_relative_to(here) else self.path
            )
            advice = f"If the change is intended: {accept_command(self._corpus.engine, pair)}"
            crash = verdict.differences[-1].error
            self.fail(divergence_lines(verdict) + ([] if crash else [advice]), crash)
        if not isinstance(verdict, Match):
            self.fail([str(verdict)])


class NothingToRun(_CorpusTest):
    def __init__(self, *, problem: str, **node: Any) -> None:
        super().__init__(**node)
        self._problem = problem

    def runtest(self) -> None:
        self.fail([self._problem])
