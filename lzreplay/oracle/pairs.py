"""Where the files of a corpus are. A pair is known by its files' name, never by the `name` inside."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

from lzreplay.errors import ReplayUsageError
from lzreplay.oracle.documents import Fixture, Outcome

FIXTURE_SUFFIX = ".fixture.json"
OUTCOME_SUFFIX = ".outcome.json"

_SUFFIXES = FIXTURE_SUFFIX, OUTCOME_SUFFIX
_PORTABLE_NAME = re.compile(r"(?!(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$))\w[\w.+ -]*")
_MAX_NAME_BYTES = 200


@dataclass(frozen=True, order=True)
class FixturePair:
    """`name` is the path from `folder` to either file, without its suffix."""

    folder: Path
    name: str

    @classmethod
    def new(cls, folder: Path, name: str) -> Self:
        name = _without_suffix(name)
        if not _PORTABLE_NAME.fullmatch(name) or len(name.encode()) > _MAX_NAME_BYTES:
            raise ReplayUsageError(
                f"{name!r} cannot name a fixture, since it must be a file name on every system. Use at most "
                f"{_MAX_NAME_BYTES} letters, digits, spaces, dots and dashes, with a letter or digit first."
            )
        return cls(folder, name)

    @classmethod
    def at(cls, path: Path) -> Self:
        """The pair that `path` names: either file, or their common part."""
        return cls(path.parent, _without_suffix(path.name))

    @property
    def fixture_path(self) -> Path:
        return self.folder / f"{self.name}{FIXTURE_SUFFIX}"

    @property
    def outcome_path(self) -> Path:
        return self.folder / f"{self.name}{OUTCOME_SUFFIX}"

    def present_paths(self) -> list[Path]:
        return [path for path in (self.fixture_path, self.outcome_path) if os.path.lexists(path)]

    def load(self) -> tuple[Fixture, Outcome]:
        present = self.present_paths()
        if present == [self.outcome_path]:
            raise ReplayUsageError(
                f"{self.outcome_path} is an orphan: there is no {self.fixture_path.name}. "
                "Restore the fixture, or delete the outcome."
            )
        fixture = Fixture.load(self.fixture_path)
        if present == [self.fixture_path]:
            raise ReplayUsageError(
                f"{self.outcome_path} is missing. Restore it, or record it with `lzreplay corpus accept`."
            )
        outcome = Outcome.load(self.outcome_path)
        fixture.require_parallel(outcome, str(self.outcome_path))
        return fixture, outcome


def find_pairs(path: Path) -> list[FixturePair]:
    """Every pair in a folder and those below it, even with a file missing, or the one pair at `path`."""
    if not path.is_dir():
        if not FixturePair.at(path).present_paths():
            raise ReplayUsageError(f"there is no corpus folder or fixture at {path}")
        return [FixturePair.at(path)]
    names = {_without_suffix(file.relative_to(path).as_posix()) for file in _corpus_files(path)}
    if not names:
        raise ReplayUsageError(
            f"the corpus is empty: {path} holds no NAME{FIXTURE_SUFFIX}. Make one with `lzreplay corpus add`."
        )
    return [FixturePair(path, name) for name in sorted(names)]


def _corpus_files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> NoReturn:
        raise ReplayUsageError(f"cannot read {error.filename}: {error.strerror}") from error

    visited: set[str] = set()
    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        if os.path.realpath(folder) in visited:
            subfolders.clear()
            continue
        visited.add(os.path.realpath(folder))
        # Names with a leading dot are editors' locks, macOS's attribute files and the like.
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in files:
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                if not name.endswith(_SUFFIXES):
                    raise ReplayUsageError(
                        f"{Path(folder, name)} would never run: put its suffix in lower case"
                    )
                yield Path(folder, name)


def _without_suffix(name: str) -> str:
    return name.removesuffix(FIXTURE_SUFFIX if name.endswith(FIXTURE_SUFFIX) else OUTCOME_SUFFIX)
