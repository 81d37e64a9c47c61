"""Follow a page of the docs as a reader would."""

import re
import shlex
import shutil
import subprocess
import sys

from tests.support import ROOT, lzreplay


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.S | re.M)


def follow_commands(page, example, tmp_path):
    """Run the page's commands in a copy of the example. Each must print the lines shown under it."""
    folder = shutil.copytree(ROOT / "examples" / example, tmp_path / example)
    _, *steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.M)
    assert steps
    for command, *shown in map(str.splitlines, steps):
        program, *arguments = shlex.split(command)
        if program == "python":
            subprocess.run([sys.executable, *arguments], cwd=folder, check=True)
        else:
            done = lzreplay(*arguments, cwd=folder)
            assert shown and all(line in done.stdout for line in shown), done
    return folder
