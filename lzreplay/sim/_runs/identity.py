"""Which code and which interpreter a run belongs to."""

import dataclasses
import inspect
import os
import platform
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from blake3 import blake3

from lzreplay._base.imports import imported_closure
from lzreplay.errors import ReplayUsageError
from lzreplay.sim._recording.errors import ReplayIdentityMismatch
from lzreplay.sim._recording.faults import FAULT_MODEL_VERSION


@dataclass(frozen=True)
class Runtime:
    python_implementation: str
    python_version: str
    platform: str
    optimization: int
    fault_model_version: int

    @classmethod
    def current(cls) -> Self:
        return cls(
            python_implementation=sys.implementation.name,
            python_version=platform.python_version(),
            platform=f"{sys.platform}-{platform.machine().lower()}",
            optimization=sys.flags.optimize,
            fault_model_version=FAULT_MODEL_VERSION,
        )


@dataclass(frozen=True)
class Hashing:
    """What orders sets of strings. A seed that Python chose is unknown, but `probe` tells two apart."""

    seed: int | None
    probe: int

    @classmethod
    def current(cls) -> Self:
        setting = "" if sys.flags.ignore_environment else os.environ.get("PYTHONHASHSEED", "")
        return cls(int(setting) if setting.isdecimal() else None, hash("lzreplay"))

    @property
    def environment(self) -> dict[str, str]:
        """For a worker, which always has a known seed."""
        return {"PYTHONHASHSEED": str(self.seed or 0)}


@dataclass(frozen=True)
class ReplayIdentity:
    """`build` names the code. `sut` names the system under test and its input."""

    build: str
    sut: str

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, str) or not value.strip():
                raise ReplayUsageError(f"an identity's {name} must be text that is not blank, not {value!r}")


IDENTITY_FIELDS = tuple(
    field.name for kind in (ReplayIdentity, Runtime) for field in dataclasses.fields(kind)
)


def require_same_identity(
    recorded: ReplayIdentity, recorded_runtime: Runtime, given: ReplayIdentity, allow_changed: Collection[str]
) -> list[str]:
    """Return the fields that differ and may."""
    if unknown := set(allow_changed) - set(IDENTITY_FIELDS):
        raise ReplayUsageError(
            f"an identity has no field {min(unknown)!r}, only {', '.join(IDENTITY_FIELDS)}"
        )
    was, now = vars(recorded) | vars(recorded_runtime), vars(given) | vars(Runtime.current())
    changed = [name for name in IDENTITY_FIELDS if was[name] != now[name]]
    if refused := {name: (was[name], now[name]) for name in changed if name not in allow_changed}:
        raise ReplayIdentityMismatch(refused)
    return changed


def identity_from_sources(*sources: object, sut: str) -> ReplayIdentity:
    """Digest source files, wherever they are checked out and whichever line endings they have.

    A path stands for that file, or for the `.py` files under that folder. A module, class or
    function stands for its file and for the user's files that it imports, directly or not.
    """
    files: set[Path] = set()
    for source in sources:
        if isinstance(source, str | os.PathLike):
            path = Path(source).resolve()
            files.update(path.rglob("*.py") if path.is_dir() else [path])
        else:
            files.update(imported_closure(_file_of(source)))
    if not files:
        raise ReplayUsageError("there is no source file to derive an identity from")
    lines = sorted(os.fsencode(file.name) + blake3(_read(file)).digest() for file in files)
    return ReplayIdentity(build=blake3(b"\0".join(lines)).hexdigest(16), sut=sut)


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes().replace(b"\r\n", b"\n")
    except OSError as error:
        raise ReplayUsageError(f"cannot read {file} for an identity: {error.strerror}") from error


def _file_of(source: Any) -> Path:
    try:
        return Path(inspect.getfile(inspect.unwrap(source))).resolve()
    except (TypeError, OSError) as error:
        raise ReplayUsageError(f"{source!r} has no source file to derive an identity from") from error
