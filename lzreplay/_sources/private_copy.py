"""A copy of a source on disk, which holds still, and which workers on this machine can open."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lzreplay.errors import ReplaySourceError


class PrivateCopy:
    """A SQLite `database` with tables of the caller's choice. Given `shared`, it opens another's copy."""

    def __init__(self, shared: Path | None = None) -> None:
        self._shared, self._exits = shared, ExitStack()
        # SQLite unlinks a database with no name at once, so not even a kill leaves events behind.
        uri = f"{shared.as_uri()}?immutable=1" if shared else ""
        self.database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._exits.callback(self.database.close)
        self.database.execute("PRAGMA journal_mode = OFF")

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Commit at the end, and explain a full disk."""
        try:
            with self.database:
                yield self.database
        except sqlite3.OperationalError as error:
            raise ReplaySourceError(
                f"cannot keep a temporary copy of the events: {error}. Set TMPDIR to a folder with more room."
            ) from None

    def share(self) -> Path:
        """A file with what the copy holds now, for a worker token. It lasts until `close`."""
        if not self._shared:
            folder = TemporaryDirectory(prefix="lzreplay-", ignore_cleanup_errors=True)
            path = Path(self._exits.enter_context(folder), "copy.db").absolute()
            with self.writing(), closing(sqlite3.connect(path)) as shared:
                shared.execute("PRAGMA synchronous = OFF")
                self.database.backup(shared)
            self._shared = path
        return self._shared

    def close(self) -> None:
        self._exits.close()
