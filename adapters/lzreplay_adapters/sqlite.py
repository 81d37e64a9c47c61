"""Read a SQLite file at one moment in time, and leave its bytes and its folder as they were.

SQLite's own `mode=ro` falls short for a file in WAL mode. It leaves `-wal` and `-shm` files behind,
and fails where it cannot make them. `immutable=1` makes none, but overlooks what a `-wal` holds.
"""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from lzreplay import ReplaySourceError

# SQLite's complaint about a damaged file may quote bytes that are not text.
SQLITE_ERRORS = (sqlite3.Error, UnicodeDecodeError)

_LOCK_TIMEOUT_S = 30
_COPY_ATTEMPTS = 3
_FIRST_READ = "SELECT count(*) FROM sqlite_master"
_READ_VERSION_OFFSET = 19
_WAL_READ_VERSION = b"\x02"


class ReadOnlyConnection(sqlite3.Connection):
    """Closing it removes the side files that reading made, unless another connection has them open."""

    tidy: Path | None = None
    unlocked: tuple[Path, object] | None = None

    def check_unchanged(self) -> None:
        """Raise if a file that had to be read without a lock has been written since it was opened."""
        if self.unlocked and _stamp(self.unlocked[0]) != self.unlocked[1]:
            raise ReplaySourceError(
                f"{self.unlocked[0]} was written while it was being read, and could not be locked without "
                "the right to write there. Run again, or read a copy."
            )

    def close(self) -> None:
        super().close()
        if self.tidy:
            _remove_side_files(self.tidy)
        self.check_unchanged()


def connect_read_only(path: str | os.PathLike[str]) -> ReadOnlyConnection:
    """A connection that is already in a read transaction. Failures are `ReplaySourceError`s."""
    file = Path(os.path.realpath(path))
    try:
        if not file.is_file():
            raise ReplaySourceError(f"cannot read {path}: {'not a' if file.exists() else 'no such'} file")
        for _ in range(_COPY_ATTEMPTS):
            if connection := _connect(file):
                return connection
    except (*SQLITE_ERRORS, OSError) as error:
        if getattr(error, "sqlite_errorname", None) == "SQLITE_READONLY_ROLLBACK":
            raise ReplaySourceError(
                f"cannot read {path}: a writer stopped midway and left the hot journal {file.name}-journal. "
                "Rolling it back would write to the database. Open the database once with your application "
                "or with sqlite3, or do that to a copy of both files. Do not delete the journal."
            ) from error
        cause = getattr(error, "strerror", None) or error
        raise ReplaySourceError(f"cannot read {path} as a SQLite database: {cause}") from error
    raise ReplaySourceError(f"cannot read {path}: another program is writing it, and admits no readers")


def failure_cause(error: Exception) -> str:
    """What went wrong in a query, less the stored text that `sqlite3` quotes if it cannot decode it."""
    return str(error).partition(" with text '")[0]


def quote(name: str) -> str:
    """A table's or a column's name, as standard SQL quotes it."""
    return '"' + name.replace('"', '""') + '"'


def _connect(file: Path) -> ReadOnlyConnection | None:
    has_wal = _beside(file, "-wal").exists()
    if has_wal and not _beside(file, "-shm").exists():
        return _begin_on_copy(file)
    may_write = os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)
    if has_wal or may_write:
        connection = _begin(_uri(file, "mode=ro"))
        # Another check may have made the side files, and cannot remove them while this one reads.
        connection.tidy = file if may_write else None
        return connection
    if not _is_in_wal_mode(file):
        return _begin(_uri(file, "mode=ro"))
    stamp = _stamp(file)
    connection = _begin(_uri(file, "mode=ro&immutable=1"))
    connection.unlocked = file, stamp
    return connection


def _begin(uri: str, copy_of: sqlite3.Connection | None = None) -> ReadOnlyConnection:
    connection = sqlite3.connect(
        uri,
        uri=True,
        timeout=_LOCK_TIMEOUT_S,
        isolation_level=None,
        check_same_thread=False,
        factory=ReadOnlyConnection,
    )
    try:
        if copy_of:
            copy_of.backup(connection)
        connection.execute("PRAGMA query_only = ON")
        connection.execute("BEGIN")
        # The transaction takes its view of the file at its first read.
        connection.execute(_FIRST_READ).fetchall()
    except BaseException:
        connection.close()
        raise
    return connection


def _begin_on_copy(file: Path) -> ReadOnlyConnection | None:
    """For a `-wal` without its `-shm`, as in a backup. None if a writer got in the way."""
    parts = [file, _beside(file, "-wal")]
    with tempfile.TemporaryDirectory(prefix="lzreplay-") as folder, suppress(FileNotFoundError):
        before = list(map(_stamp, parts))
        copies = [shutil.copyfile(part, Path(folder, part.name)) for part in parts]
        if before == list(map(_stamp, parts)):
            with closing(sqlite3.connect(copies[0])) as copy:
                # A database without a name is private, and is gone once closed, even by a kill.
                return _begin("", copy)
    return None


def _remove_side_files(file: Path) -> None:
    """Have SQLite remove them, since only it can tell that nobody else uses them. It must open to write.

    With an empty `-wal` it has nothing to write.
    """
    with suppress(OSError, sqlite3.Error):
        if _beside(file, "-wal").stat().st_size == 0:
            with closing(sqlite3.connect(_uri(file, "mode=rw"), uri=True, timeout=0)) as connection:
                connection.execute(_FIRST_READ).fetchall()


def _is_in_wal_mode(file: Path) -> bool:
    # Closing a file drops this process's locks on it, so this is only for one that we cannot be writing.
    with file.open("rb") as opened:
        opened.seek(_READ_VERSION_OFFSET)
        return opened.read(1) == _WAL_READ_VERSION


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _beside(file: Path, suffix: str) -> Path:
    return file.with_name(file.name + suffix)


def _uri(file: Path, query: str) -> str:
    return f"{file.as_uri()}?{query}"
