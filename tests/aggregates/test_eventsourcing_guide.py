import pytest

from tests.guides import Guide, copy_example, python

GUIDE = Guide("docs/reference/eventsourcing.md")
SHELVES, SAVES = GUIDE.blocks("python")


@pytest.fixture
def example(tmp_path):
    copy_example("aggregates", tmp_path)
    return copy_example("projection", tmp_path)


def test_the_commands_print_what_the_guide_shows(example):
    assert " passed" in GUIDE.follow(example)


def test_the_python_examples_are_real(example):
    assert (example / "shelves.py").read_text().endswith(SHELVES)
    done = python("-c", SAVES, cwd=example)
    assert done.returncode == 0, done.stderr
