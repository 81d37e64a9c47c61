"""Capsules on disk."""

import json
import re
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from lzreplay.atomic import atomic_write
from lzreplay.errors import ReplayUsageError
from lzreplay.json_documents import MAX_DOCUMENT_BYTES
from lzreplay.sim.capsule import ReplayCapsule
from lzreplay.sim.identity import ReplayIdentity
from lzreplay.sim.outcome import RunReport

# The identity is within this much of the start of a capsule as we write it.
_HEAD_BYTES = 8192


def load_capsule(path: Path | str) -> ReplayCapsule:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise ReplayUsageError(f"cannot read {path}: {error.strerror}") from error
    return ReplayCapsule.decode(data, str(path))


def save_capsule(report: RunReport, identity: ReplayIdentity, folder: Path | str) -> Path:
    """The file is named after its content, so it never replaces a different capsule."""
    data = ReplayCapsule.encode(report, identity)
    path = Path(folder, f"{_name_start(identity.sut)}{report.seed}-{blake3(data).hexdigest(4)}.json")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ReplayUsageError(f"cannot make the folder {folder}: {error.strerror}") from error
    with atomic_write(path, overwrite=True) as file:
        file.write(data)
    return path


def saved_capsules(folder: Path, sut: str) -> dict[Path, ReplayCapsule]:
    """The capsules of `sut` in the folder, renamed ones included. One that is damaged is an error."""
    paths = sorted(path for path in folder.glob("*.json") if path.is_file() and _may_belong(path, sut))
    capsules = {path: load_capsule(path) for path in paths}
    return {path: capsule for path, capsule in capsules.items() if capsule.identity.sut == sut}


def _may_belong(path: Path, sut: str) -> bool:
    """Every test looks through the whole folder, so it reads only the start of the others' capsules."""
    with suppress(OSError), path.open("rb") as file:
        if f'"sut": {json.dumps(sut)}'.encode() in file.read(_HEAD_BYTES):
            return True
    return path.name.startswith(_name_start(sut))


def _name_start(sut: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", sut)[-60:].strip("-") or "capsule"
    return f"{name}-seed"
