"""A tour that runs the real commands on a real event store, in a temporary folder."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from lzreplay.errors import ReplayProofError


@dataclass(frozen=True)
class Scene:
    """`edit` is made to the application first. The command must exit with `exit_code` and print `shows`."""

    title: str
    command: str
    exit_code: int
    shows: tuple[str, ...]
    edit: tuple[str, str] | None = None


_FILL = "import sys; sys.path.insert(0, ''); import bank; bank.fill_store()"
_VERIFY = "verify bank:Bank bank.db bank.lzfp"
SCENES = (
    Scene(
        "Record what a bank's event store rebuilds to.",
        "record bank:Bank bank.db -o bank.lzfp --values",
        0,
        ("recorded",),
    ),
    Scene("The same code rebuilds the same state.", _VERIFY, 0, ("ok",)),
    Scene(
        "An innocent edit changes what old events mean.",
        _VERIFY,
        1,
        ("balance differs after Account.InterestPaid",),
        ("ROUND_HALF_EVEN", "ROUND_HALF_UP"),
    ),
    Scene(
        "A stray clock read needs no fingerprint to be found.",
        "prove bank:Bank bank.db",
        1,
        ("clock", "bank.py:"),
        ("date.fromisoformat(day)", "date.today()"),
    ),
)


def play() -> list[tuple[Scene, list[str], bool]]:
    """Each scene, what it printed, and whether that was right."""
    original = (files(__name__) / "bank.py").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory(prefix="lzreplay-demo-") as scratch:
        application = Path(scratch, "bank.py")
        application.write_text(original, encoding="utf-8")
        if (filled := _python(scratch, "-c", _FILL)).returncode:
            raise ReplayProofError(f"the demo cannot write its event store:\n{filled.stdout}")
        played = []
        for scene in SCENES:
            application.write_text(
                original.replace(*scene.edit) if scene.edit else original, encoding="utf-8"
            )
            done = _python(scratch, "-m", "lzreplay", *scene.command.split())
            right = done.returncode == scene.exit_code and all(text in done.stdout for text in scene.shows)
            played.append((scene, _without_next_steps(done.stdout), right))
    return played


def _python(folder: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def _without_next_steps(output: str) -> list[str]:
    """They name files that are gone once the demo ends."""
    paragraphs = [paragraph for paragraph in output.strip().split("\n\n") if "\n  lzreplay " not in paragraph]
    return "\n\n".join(paragraphs).splitlines()
