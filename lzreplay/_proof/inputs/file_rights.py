"""Know which files a run may remove, rewrite or rename, and refuse it the others.

Under a made-up clock, code that clears out old files clears out today's. So a run may destroy only
what it made itself, or what an ordinary run made or destroyed. Most subjects never try, so the
ordinary run is made only when one does.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from lzreplay._proof.inputs.guard import RunStopped
from lzreplay._proof.inputs.patching import is_path
from lzreplay._proof.reads import Reader, caller_at
from lzreplay.errors import ReplayProofError

_MADE = "made"
# Marks the claim on a file that an ordinary run named to another program.
_GIVEN = "given:"
_REMOVALS = ("os.remove", "shutil.rmtree")
FILE_EVENTS = frozenset([*_REMOVALS, "open", "os.mkdir", "os.rename", "os.truncate", "sqlite3.connect"])

# An `edited` file may be written in place, and no more. A folder's claim covers what is in it.
FileClaim = Literal["own", "edited", "kept"]


@dataclass(frozen=True)
class Rights:
    """An `ordinary` run has nothing made up, and may do anything. `claims` are what it left, once known.

    `folder` is the run's own, for its copies of files and the list of those that it made.
    """

    folder: str = ""
    ordinary: bool = False
    claims: Mapping[str, FileClaim] | None = None


class NeedsOrdinaryRun(ReplayProofError):
    """A run was about to destroy a file, and it is not yet known whether an ordinary run would."""


class Ledger:
    def __init__(self, reader: Reader, rights: Rights) -> None:
        self._reader, self._rights = reader, rights
        self._thread = threading.local()
        self._was_stopped = False
        self.claims: dict[str, FileClaim] = dict(rights.claims or {})
        self.folder = rights.folder and os.path.realpath(rights.folder)
        if self.folder:
            self.claims[self.folder] = "own"

    @property
    def is_idle(self) -> bool:
        """Whether what this thread does to files now is none of the subject's doing."""
        return getattr(self._thread, "is_direct", False) or self._reader.is_bystander()

    @contextmanager
    def directly(self) -> Iterator[None]:
        """For our own look at the files as they really are."""
        self._thread.is_direct = True
        try:
            yield
        finally:
            self._thread.is_direct = False

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Raise `NeedsOrdinaryRun` if the run was stopped here, whatever the subject made of that."""
        try:
            yield
        finally:
            if self._was_stopped:
                raise NeedsOrdinaryRun from None

    def as_given(self, path: Any) -> Any:
        """The file that a copy stands for."""
        is_copy = self.folder and isinstance(path, str) and path.startswith(self.folder + os.sep)
        return path.removeprefix(self.folder) if is_copy else path

    def protects(self, name: str, *, editing: bool = False) -> bool:
        if not (os.path.isfile(name) or os.path.isdir(name) or os.path.islink(name)):
            return False
        if self._claim(name) not in (("own", "edited") if editing else ("own",)):
            return True
        return any(self.claims[inner] != "own" for inner in self._within(name))

    def hear(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if not is_path(arguments[0]) or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            return
        # Importing replaces stale bytecode.
        if frame and frame.f_code.co_filename.startswith("<frozen importlib"):
            return
        with self.directly():
            if event == "os.rename":
                self._rename(entry(arguments[0], arguments[2]), entry(arguments[1], arguments[3]))
            elif event in _REMOVALS:
                name = entry(arguments[0], arguments[1])
                if event == "shutil.rmtree" or not is_folder(name):
                    self._take(name)
            elif event == "os.mkdir":
                self._make(entry(arguments[0], arguments[2]))
            elif event == "os.truncate":
                self._write(followed(arguments[0]), os.O_WRONLY | os.O_TRUNC)
            else:
                self._write(followed(arguments[0]), arguments[2] if event == "open" else os.O_APPEND)

    def hear_of_a_program(self, command: Any, cwd: Any, frame: FrameType | None) -> None:
        """A run that has read the clock may name to a program only the files that an ordinary run does."""
        if self.is_idle or not caller_at(frame).frame:
            return
        reads = (read for reads in list(self._reader.reads.values()) for read in list(reads))
        if not self._rights.ordinary and not any(
            one.cause == "clock" and not one.is_incidental for one in reads
        ):
            return
        parts = list(map(os.fsdecode, command if isinstance(command, list | tuple) else [command]))
        # A shell's command is one text.
        words = [*parts, *(word.strip("'\";") for part in parts for word in part.split())]
        with self.directly():
            for name in {entry(os.path.join(os.fsdecode(cwd or ""), word)) for word in words if word}:
                # One that this run has rewritten is its own work, left there by an earlier run.
                is_rewritten = os.path.isfile(self.folder + name)
                if self.protects(name) and _GIVEN + name not in self.claims and not is_rewritten:
                    self._refuse(name)
                    self.claims[_GIVEN + name] = "kept"

    def _make(self, name: str) -> None:
        if os.path.lexists(name):
            return
        self.claims[name] = "own"
        if self._rights.claims is None and not self._rights.ordinary:
            # On disk, since the run may be killed.
            with suppress(FileNotFoundError), open(os.path.join(self.folder, _MADE), "ab") as made:
                made.write(os.fsencode(name) + b"\0")

    def _write(self, name: str, flags: int) -> None:
        self._make(name)
        if os.path.isfile(name) and overwrites(flags):
            self._take(name, editing=not flags & os.O_TRUNC)

    def _take(self, name: str, *, editing: bool = False) -> None:
        if self.protects(name, editing=editing):
            self._refuse(name)
            self.claims[name] = "edited" if editing else "own"
            for inner in self._within(name):
                del self.claims[inner]

    def _rename(self, source: str, target: str) -> None:
        if not os.path.lexists(source):
            return
        # A file that an ordinary run only moves is still the user's, under its new name.
        claim: FileClaim = "kept" if self.protects(source) else "own"
        self._take(source)
        self._make(target)
        self._take(target)
        self.claims[target] = claim

    def _refuse(self, name: str) -> None:
        if self._rights.ordinary:
            return
        if self._rights.claims is None:
            self._was_stopped = True
            raise RunStopped("this run was about to destroy a file")
        raise PermissionError(f"lzreplay keeps {name}, since an ordinary run leaves it alone")

    def _claim(self, name: str) -> FileClaim:
        return next((self.claims[one] for one in lineage(name) if one in self.claims), "kept")

    def _within(self, name: str) -> list[str]:
        return [one for one in list(self.claims) if one.startswith(name + os.sep)] if is_folder(name) else []


def made_by(rights: Rights) -> list[str]:
    """The files and folders that a run made, if the ordinary run had not yet been."""
    made = Path(rights.folder, _MADE)
    return list(map(os.fsdecode, made.read_bytes().split(b"\0")[:-1])) if made.exists() else []


def remove(made: Iterable[str]) -> None:
    for name in sorted(made, reverse=True):
        with suppress(OSError):
            (os.rmdir if is_folder(name) else os.remove)(name)


def overwrites(flags: int) -> bool:
    """Whether opening a file that exists with these flags puts what it holds at risk."""
    if flags & os.O_EXCL or not flags & (os.O_WRONLY | os.O_RDWR):
        return False
    return bool(flags & os.O_TRUNC or not flags & os.O_APPEND)


def is_folder(name: str) -> bool:
    return os.path.isdir(name) and not os.path.islink(name)


def followed(path: Any) -> str:
    return os.path.realpath(os.fsdecode(path))


def entry(path: Any, dir_fd: int | None = None) -> str:
    """The one name of a folder's entry. If it is a link, that is not followed."""
    name = os.fsdecode(path)
    if dir_fd is not None and dir_fd >= 0:
        name = os.path.join(f"/proc/self/fd/{dir_fd}", name)
    folder, last = os.path.split(name.rstrip(os.sep) or name)
    return os.path.normpath(os.path.join(os.path.realpath(folder), last))


def lineage(name: str) -> Iterator[str]:
    """The name, and then each folder above it."""
    yield name
    while name != (name := os.path.dirname(name)):
        yield name
