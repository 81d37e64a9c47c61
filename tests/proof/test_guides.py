"""Follow docs/prove.md and docs/compare.md as a reader would."""

import re
import shlex
import subprocess
import sys

from tests.files.guides import blocks
from tests.support import ROOT, lzreplay


def write_files(page, project):
    text = (ROOT / "docs" / page).read_text("utf-8")
    for name, content in re.findall(r"^```\w+ (\S+)\n(.*?)^```", text, re.S | re.M):
        project.write(name, content)


def follow_commands(page, project):
    _, *steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.M)
    assert steps
    for step in steps:
        command, _, shown = step.partition("\n")
        program, *arguments = shlex.split(command)
        done = subprocess.run(
            [sys.executable, "-m", program, *arguments], cwd=project.folder, capture_output=True, text=True
        )
        assert (done.returncode, shown.strip() in done.stdout) == (1, True), done
    return done.stdout


def test_the_prove_page_and_the_command_that_its_report_suggests(project):
    write_files("prove.md", project)
    suggested = follow_commands("prove.md", project).splitlines()[-1]
    assert "shrunk to 1 event" in lzreplay(*shlex.split(suggested)[1:], cwd=project.folder).stdout


def test_the_compare_page_and_its_check_for_pull_requests(project):
    write_files("compare.md", project)
    project.commit()
    project.edit("till.py", "round", "int")
    follow_commands("compare.md", project)
    project.commit()
    (command,) = re.findall(r"run: lzreplay (compare .*)", *blocks("compare.md", "yaml"))
    assert lzreplay(*shlex.split(command), cwd=project.folder).returncode == 1
    assert "687" in (project.folder / "replay.html").read_text("utf-8")
