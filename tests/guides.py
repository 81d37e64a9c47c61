"""Follow a page of the docs as a reader would."""

import re
import shlex
import shutil
import subprocess
import sys

from lzreplay._cli.verdict import EXIT_CODES
from tests.support import ROOT

_EDIT = r"^In `(\S+)`, change `([^`]+)` to `([^`]+)`"
_COMMAND = r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)"
_PROGRAMS = {"python": [], "lzreplay": ["-P", "-m", "lzreplay"], "pytest": ["-m", "pytest"]}


def copy_example(name, folder):
    leftovers = shutil.ignore_patterns("__pycache__", ".*")
    return shutil.copytree(ROOT / "examples" / name, folder, ignore=leftovers, dirs_exist_ok=True)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


class Guide:
    def __init__(self, page):
        self.text = (ROOT / page).read_text("utf-8")

    def blocks(self, language):
        return re.findall(rf"^```{language}(?: \S+)?\n(.*?)^```", self.text, re.S | re.M)

    def write_files(self, folder):
        """A block that is opened as ```python till.py is that file."""
        for name, content in re.findall(r"^```\w+ (\S+)\n(.*?)^```", self.text, re.S | re.M):
            (folder / name).write_text(content)

    def follow(self, folder):
        """Make the page's edits and run its commands, in order, and return the last one's output."""
        outputs = []
        for file, old, new, command, shown in re.findall(f"{_EDIT}|{_COMMAND}", self.text, re.M):
            if file:
                edit(folder / file, old, new)
            else:
                outputs.append(_run(command, shown, folder))
        return outputs[-1]


def shows(shown, printed):
    """Whether `shown` is the whole of `printed`, line for line.

    A line of `...` stands for any number of lines. Within a line, `...` stands for any text on that line.
    """
    pattern = ""
    for line in shown.rstrip().splitlines():
        if line.strip() == "...":
            pattern += r"(?:.*\n)*?"
        else:
            pattern += ".*".join(map(re.escape, line.split("..."))) + r"\n"
    return re.fullmatch(pattern, printed.rstrip() + "\n") is not None


def mentions(text, name):
    """Whether `text` has this name or flag as a whole word: `--stream-field` is not `--stream`."""
    return re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text) is not None


def _run(command, shown, folder):
    """Run a command of the page. One that is shown with no output only has to succeed."""
    program, *words = shlex.split(command)
    arguments = [next(folder.glob(word), word) if "*" in word else word for word in words]
    done = python(*_PROGRAMS[program], *arguments, cwd=folder)
    account = f"$ {command}\nThe page shows:\n{shown}\nIt printed:\n{done.stdout}\n{done.stderr}"
    if shown.strip():
        assert shows(shown, done.stdout), account
    outcome = re.match(r"\w*", shown)[0]
    if outcome in EXIT_CODES or not shown.strip(".\n"):
        assert done.returncode == EXIT_CODES.get(outcome, 0), account
    return done.stdout
