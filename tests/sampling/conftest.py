import pytest


@pytest.fixture
def drawn():
    """So few streams are drawn by hash that a rare one is in a sample for its features, and not by luck."""
    return 5


@pytest.fixture(autouse=True)
def _drawing(drawn, monkeypatch):
    if drawn:
        monkeypatch.setattr("lzreplay._sampling.survey._MOST_DRAWN", drawn)
