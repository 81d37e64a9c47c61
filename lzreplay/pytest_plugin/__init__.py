"""The pytest plugin. Every pytest run loads it, so its modules import the library only when used.

It must also load under a pytest or pluggy too old to use it, and leave such a run alone.
"""

from __future__ import annotations

import pytest

CORPUS_SETTING = "lzreplay_corpus"
_COLLECTS_CORPORA = tuple(map(int, pytest.__version__.split(".")[:2])) >= (7, 2)

pytest_plugins = [
    "lzreplay.pytest_plugin.fixture",
    "lzreplay.pytest_plugin.simulation",
    "lzreplay.pytest_plugin.capture",
    "lzreplay.pytest_plugin.github",
]
if _COLLECTS_CORPORA:
    pytest_plugins += ["lzreplay.pytest_plugin.corpus", "lzreplay.pytest_plugin.checks"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(CORPUS_SETTING, "Regression corpora to run, each as: ENGINE DIR", type="linelist")


def pytest_configure(config: pytest.Config) -> None:
    if config.getini(CORPUS_SETTING) and not _COLLECTS_CORPORA:
        raise pytest.UsageError(f"{CORPUS_SETTING} needs pytest 7.2 or newer")


RECORD_FLAG = "--lzreplay-record"
REPLACE_FLAG = "--lzreplay-replace"
# Written fingerprints travel as properties of a test's report, which reach xdist's controller.
WROTE, REPLACED = "lzreplay_wrote", "lzreplay_replaced"
