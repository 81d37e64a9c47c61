import pytest

from tests.oracle.support import add_ascent, write_tower


@pytest.fixture
def corpus(tmp_path):
    """The folder of one pair, `ascent`, in a project that has the game as `tower:Tower`."""
    write_tower(tmp_path)
    add_ascent(tmp_path / "corpus")
    return tmp_path / "corpus"
