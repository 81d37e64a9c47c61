"""Hear of each connection that the subject opens. No library of databases is loaded here."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from lzreplay._base.patches import after_import, patch_calls
from lzreplay._base.user_code import user_modules
from lzreplay._databases.file_calls import FileCalls

if TYPE_CHECKING:
    from lzreplay._databases.watch import Watch

# For each library, the function here that patches it once it is loaded.
_PATCHES = {
    "asyncpg": "postgres_drivers.patch_asyncpg",
    "psycopg": "postgres_drivers.patch_psycopg",
    "psycopg2": "postgres_drivers.patch_psycopg2",
    "sqlalchemy": "handles.listen_to_pools",
    "sqlalchemy.orm": "handles.listen_to_sessions",
}

_watches: list["Watch"] = []
_patches, _lock = ExitStack(), threading.Lock()


@contextmanager
def hooked(watch: "Watch") -> Iterator[None]:
    """Checks may run at once in several threads, so they share one set of patches."""
    with _lock:
        if not _watches:
            FileCalls(watch_over_caller).install(_patches)
            after_import(_patches, "sqlite3", _patch_sqlite)
            for library, function in _PATCHES.items():
                after_import(_patches, library, partial(_patch, function))
        _watches.append(watch)
    try:
        yield
    finally:
        with _lock:
            _watches.remove(watch)
            if not _watches:
                _patches.close()


def django_connections() -> list[Any]:
    """Django's wrappers of the connections that this thread has open."""
    handler = getattr(sys.modules.get("django.db"), "connections", None)
    if not handler or not sys.modules["django.conf"].settings.configured:
        return []
    return [one for one in handler.all(initialized_only=True) if one.connection is not None]


def connections_among(values: Iterable[object]) -> list[Any]:
    drivers = {"sqlite3": "Connection", "psycopg": "BaseConnection", "psycopg2.extensions": "connection"}
    classes = tuple(
        cls for name, one in drivers.items() if (cls := getattr(sys.modules.get(name), one, None))
    )
    return [value for value in values if issubclass(type(value), classes)] if classes else []


def watches() -> list["Watch"]:
    """Those that are installed, with this thread's own first."""
    return sorted(_watches, key=lambda watch: watch.thread is threading.current_thread())[::-1]


def watch_over_caller() -> "Watch | None":
    """The watch whose subject is calling."""
    for watch in watches():
        if watch.covers(sys._getframe()):
            return watch
        if watch.thread is threading.current_thread():
            break
    return None


def _patch(function: str, library: ModuleType) -> None:
    module, _, name = function.partition(".")
    getattr(import_module(f"{__package__}.{module}"), name)(_patches, library)


def _patch_sqlite(sqlite3: ModuleType) -> None:
    patch_calls(_patches, [sqlite3.dbapi2, *user_modules().values()], sqlite3, {"connect": _connect})


def _connect(frame: FrameType, real: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    if watch := watch_over_caller():
        return watch.scratch.sqlite.connect(real, *args, **named)
    return real(*args, **named)
