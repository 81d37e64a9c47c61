import dataclasses

from lzreplay.sim import Faults
from tests.guides import Guide, copy_example

GUIDE = Guide("docs/reference/simulation.md")


def test_the_commands_print_what_the_guide_shows(tmp_path):
    assert GUIDE.follow(copy_example("simulation", tmp_path)).startswith("ok")


def test_the_python_examples_run(pytester):
    pytester.makepyfile(test_guide_examples="\n".join(GUIDE.blocks("python")))
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_every_fault_is_described():
    assert [field.name for field in dataclasses.fields(Faults) if f"`{field.name}`" not in GUIDE.text] == []
