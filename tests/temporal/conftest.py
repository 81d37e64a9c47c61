import sys

import pytest

from tests.temporal.histories import TEMPORAL, edited_text, import_text


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Import a module from its text."""
    folder = tmp_path / "code"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return lambda text: import_text(folder, text)


@pytest.fixture
def edited(written):
    """Import a module of tests/cases/temporal, with each old text replaced by the new one after it."""
    return lambda module, *edits: written(edited_text(module, *edits))


@pytest.fixture
def cases_on_path(monkeypatch):
    monkeypatch.syspath_prepend(TEMPORAL)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
