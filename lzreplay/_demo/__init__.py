"""A tour that runs the real commands on a real event store, in a temporary git repository."""

import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from lzreplay.errors import ReplayProofError


@dataclass(frozen=True)
class Scene:
    """One command of the tour, which must exit with `exit_code` and print `shows`.

    `edit` is made to the application before the command runs, and stays.
    """

    title: str
    command: str
    shows: str
    exit_code: int = 0
    edit: tuple[str, str] | None = None


SCENES = (
    Scene("Find the application, and write its check. Its events are in replay/bank.", "init", "bank:Bank"),
    Scene("Record the state that those events rebuild.", "record bank", "168 events in 40 streams"),
    Scene("The same code rebuilds the same state.", "check --run verify", "1 check passed"),
    Scene(
        "An innocent edit changes what old events mean.",
        "check",
        "balance differs after Account.InterestPaid",
        exit_code=1,
        edit=("ROUND_HALF_EVEN", "ROUND_HALF_UP"),
    ),
    Scene(
        "The bank meant this change, so it accepts it.",
        'accept bank Account:balance --why "Round half up"',
        "accepted Account:balance",
    ),
    Scene("The two actions that failed now pass.", "check --run verify --run compare", "1 check passed"),
)
_SET_UP = (
    [sys.executable, "-B", "-c", "import sys; sys.path.insert(0, ''); import bank; bank.fill_store()"],
    ["git", "init", "--initial-branch=main"],
    ["git", "add", "--force", "."],
    ["git", "-c", "user.name=lzreplay demo", "-c", "user.email=demo@example.org", "commit", "-m", "Start"],
)


def play() -> list[tuple[Scene, list[str], bool]]:
    """Run the scenes in order. Return each with what it printed, and whether that was right."""
    code = (files(__name__) / "bank.py").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory(prefix="lzreplay-demo-") as scratch:
        application = Path(scratch, "bank.py")
        application.write_text(code, encoding="utf-8")
        for command in _SET_UP:
            if (done := _run(command, scratch)).returncode:
                raise ReplayProofError(f"the demo cannot set up its project:\n{done.stdout}")
        played = []
        for scene in SCENES:
            if scene.edit:
                code = code.replace(*scene.edit)
                application.write_text(code, encoding="utf-8")
            done = _run([sys.executable, "-m", "lzreplay", *shlex.split(scene.command)], scratch)
            right = done.returncode == scene.exit_code and scene.shows in done.stdout
            played.append((scene, done.stdout.splitlines(), right))
    return played


def _run(command: list[str], folder: str) -> subprocess.CompletedProcess[str]:
    # The user's git settings could lead to their repository or hooks, and GitHub's to their job summary.
    variables = {name: text for name, text in os.environ.items() if not name.startswith(("GIT_", "GITHUB_"))}
    variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    try:
        return subprocess.run(
            command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
    except FileNotFoundError:
        raise ReplayProofError(f"the demo needs {command[0]}, which is not installed") from None
