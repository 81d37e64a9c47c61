"""Write a file so that a crash or a full disk leaves the earlier one whole."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from lzreplay._base.locations import files_of, sqlite_path, would_name
from lzreplay.errors import ReplayUsageError


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise ReplayUsageError(f"{path} already exists. Choose another name, or replace it with --force.")


@contextmanager
def atomic_path(path: Path, *, overwrite: bool, private: bool = False) -> Iterator[Path]:
    """Yield the path of an empty draft, which takes the place of `path` if the block ends well.

    Only its owner can read a `private` file, which is right for a copy of anybody's events.
    """
    if not overwrite:
        refuse_existing(path)
    destination = Path(os.path.realpath(path))
    if destination.exists() and not destination.is_file():
        raise ReplayUsageError(f"cannot write {path}: it is not a regular file")
    draft = destination.with_name(f".lzreplay-{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(0o600 if private else 0o666, exist_ok=False)
    except OSError as error:
        raise ReplayUsageError(f"cannot write {path}: {error.strerror}") from error
    try:
        if destination.exists() and not private:
            shutil.copymode(destination, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if not overwrite:
            refuse_existing(path)
        draft.replace(destination)
    except OSError as error:
        if error.filename not in (None, str(draft)):
            raise
        raise ReplayUsageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: Path, *, overwrite: bool, private: bool = False) -> Iterator[BinaryIO]:
    with atomic_path(path, overwrite=overwrite, private=private) as draft, draft.open("wb") as file:
        yield file


@contextmanager
def atomic_folder(path: Path, *, alone: bool = False, removing: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a private draft of a folder, whose files move to `path` only if the block ends well.

    If they must be `alone` there, it is an error for `path` to hold another file of their kind.
    The files named in `removing` then leave it, unless they were written again.
    """
    if os.path.lexists(path) and not path.is_dir():
        raise ReplayUsageError(f"cannot write into {path}: it is not a folder")
    try:
        (parent := path if path.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".tmp", ".lzreplay-", parent) as name:
            yield (draft := Path(name).absolute())
            if not path.is_dir():
                draft.rename(path)
                return
            names = {file.name for file in draft.iterdir()}
            leaving = set(removing) - names
            for kind in {Path(name).suffix for name in names} if alone else ():
                for other in sorted(path.rglob(f"*{kind}")):
                    is_known = str(other.relative_to(path)) in names | leaving
                    if draft not in other.absolute().parents and not is_known:
                        raise ReplayUsageError(f"{other} would stay as it is. Empty {path}, or name another.")
            for name in sorted(names):
                (draft / name).replace(path / name)
            for name in leaving:
                (path / name).unlink()
    except OSError as error:
        raise ReplayUsageError(f"cannot write {path}: {error.strerror or error}") from error


def refuse_to_replace_inputs(output: Path | None, *inputs: object, is_folder: bool = False) -> None:
    """Refuse an output that is an input, or would become a part of one. Not even --force allows that."""
    if not output:
        return
    for given in inputs:
        path = sqlite_path(str(given)) if isinstance(given, str | Path) else None
        # A source that names no file is reported when it is opened.
        with suppress(OSError):
            if path and any(map(output.samefile, files_of(path))):
                raise ReplayUsageError(f"{output} is an input of this command, and will not be replaced")
        if path and would_name(path, output, is_folder=is_folder):
            raise ReplayUsageError(f"{output} would become a part of the source. Choose another folder.")
