"""Follow docs/simulation.md as a reader would."""

import dataclasses
import re
import shlex
import shutil

from lzreplay.sim import Faults
from tests.support import ROOT, lzreplay

GUIDE = (ROOT / "docs" / "simulation.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)


def test_the_commands_print_what_the_guide_shows(tmp_path):
    shutil.copy(ROOT / "examples" / "simulation" / "outbox.py", tmp_path)
    [session] = blocks("console")
    steps = re.findall(r"^\$ lzreplay (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE)
    assert len(steps) == 4
    for command, shown in steps:
        arguments = [next(tmp_path.glob(word)) if "*" in word else word for word in shlex.split(command)]
        output = lzreplay(*arguments, cwd=tmp_path).stdout
        assert re.fullmatch(re.escape(shown).replace(re.escape("..."), ".*"), output, re.DOTALL), output


def test_the_python_examples_run(pytester):
    pytester.makepyfile(test_guide_examples="\n".join(blocks("python")))
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_every_fault_is_described():
    assert [field.name for field in dataclasses.fields(Faults) if f"`{field.name}`" not in GUIDE] == []
