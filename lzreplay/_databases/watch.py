"""A session's watch over the databases that its subject opens. It costs nothing until there is one."""

import atexit
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from types import FrameType
from typing import TYPE_CHECKING

from lzreplay._base.user_code import is_user_frame, user_modules
from lzreplay._databases.file_calls import FOLDER
from lzreplay._databases.hooks import connections_among, django_connections, hooked
from lzreplay.errors import ReplayProofError

if TYPE_CHECKING:
    from lzreplay._databases.scratch import Scratch

_CALLERS_OF_SUBJECTS = ("lzreplay._replay.", "lzreplay._check.")
# A module is imported once, so what its import opened serves later checks of the same subject too.
_kept: dict[object, "Scratch"] = {}


class Watch:
    """One session's watch. `url` is that of `--scratch-db`, and `code` stands for the subject's module.

    A worker is given a `family`, by which its parent removes what a killed worker leaves.
    """

    def __init__(self, url: str | None, source: object, code: object, family: str | None) -> None:
        self.url, self.source, self._key = url, source, (url, code)
        # Drawn now, since a draw during a replay would shift those that `prove` deals.
        self._family, self._workers = family or os.urandom(6).hex(), ""
        self.is_importing = self.only_reads = False
        # Whether a stream's first event is yet to come, and whether `--setup` was given.
        self.is_building, self.has_setup = True, False
        # Told when the subject first writes to a database in a stream.
        self.on_write: Callable[[], None] = lambda: None
        self.is_handling: Callable[[], bool] = lambda: True
        self.stack = ExitStack()
        self._threads_of_the_import: set[threading.Thread] = set()

    @cached_property
    def scratch(self) -> "Scratch":
        from lzreplay._databases.scratch import Scratch

        scratch = _kept.pop(self._key, None) or Scratch(self._family, self)
        scratch.serve(self)
        return scratch

    @property
    def is_used(self) -> bool:
        return "scratch" in vars(self) or self._key in _kept

    def family_of_workers(self) -> str:
        self._workers = self._workers or os.urandom(6).hex()
        return self._workers

    @contextmanager
    def importing(self) -> Iterator[None]:
        self.is_importing = True
        try:
            with self.installed(lambda: True):
                yield
        except ReplayProofError as error:
            cause = error.__cause__
            if cause and self.is_used and (explained := self.scratch.explained(cause)) is not cause:
                raise explained from cause
            raise
        self._threads_of_the_import = set(threading.enumerate()) - self._bystanders
        self.is_importing = False

    @contextmanager
    def installed(self, is_handling: Callable[[], bool]) -> Iterator[None]:
        self.is_handling, self.thread = is_handling, threading.current_thread()
        self._bystanders = set(threading.enumerate()) - self._threads_of_the_import
        with hooked(self), self.stack:
            yield

    @contextmanager
    def replaying(self, is_handling: Callable[[], bool]) -> Iterator[None]:
        """For a batch of streams. Connections that are open already can only be locked."""
        with self.installed(is_handling):
            held = [value for module in user_modules().values() for value in list(vars(module).values())]
            held += (wrapper.connection for wrapper in django_connections())
            held += self.scratch.opened_by_imports if self.is_used else ()
            if connections := connections_among(held):
                self.scratch.lock(connections)
            try:
                yield
            finally:
                self.only_reads = False

    def covers(self, frame: FrameType | None) -> bool:
        """Whether a call at this frame is made by the subject or for it, as against for the source."""
        if (thread := threading.current_thread()) is not self.thread:
            return thread not in self._bystanders
        if not self.is_handling():
            return False
        while frame and not self.only_reads and not is_user_frame(frame):
            if str(frame.f_globals.get("__name__")).startswith(_CALLERS_OF_SUBJECTS):
                return False
            frame = frame.f_back
        return True

    def close(self) -> None:
        with ExitStack() as stack:
            if self._workers:
                stack.callback(self._sweep)
            if "scratch" in vars(self) and self.scratch.close_all_but_the_imports():
                _kept[self._key] = self.scratch
                atexit.unregister(self.scratch.close)
                atexit.register(self.scratch.close)

    def _sweep(self) -> None:
        import glob
        import shutil
        import tempfile

        for folder in glob.glob(f"{FOLDER}{self._workers}-*", root_dir=tempfile.gettempdir()):
            shutil.rmtree(os.path.join(tempfile.gettempdir(), folder), ignore_errors=True)
        if self.url:
            from lzreplay._databases.postgres_schema import drop_family

            drop_family(self.url, self._workers)
