"""Capsules on disk."""

import re
from pathlib import Path

from blake3 import blake3

from lzreplay.atomic import atomic_write
from lzreplay.errors import ReplayUsageError
from lzreplay.json_documents import MAX_DOCUMENT_BYTES
from lzreplay.sim.capsule import ReplayCapsule
from lzreplay.sim.identity import ReplayIdentity
from lzreplay.sim.outcome import RunReport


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
    name = re.sub(r"[^A-Za-z0-9_]+", "-", identity.sut)[-60:].strip("-") or "capsule"
    path = Path(folder, f"{name}-seed{report.seed}-{blake3(data).hexdigest(4)}.json")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ReplayUsageError(f"cannot make the folder {folder}: {error.strerror}") from error
    with atomic_write(path, overwrite=True) as file:
        file.write(data)
    return path
