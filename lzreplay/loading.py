"""Import the user's code, contain what that does to the process, and tell the code apart from libraries."""

import functools
import importlib.util
import os
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from lzreplay.errors import ReplayUsageError
from lzreplay.patches import set_for_now
from lzreplay.text import describe_exception

_patch, _patching, _distrusting_blocks = ExitStack(), threading.Lock(), 0


class NotDefined(ReplayUsageError):
    """The module or the name in a `module:name` does not exist."""


@dataclass(frozen=True)
class Surroundings:
    """What an import may change: it can load a `.env` file, change folder or extend `sys.path`.

    A worker makes such changes for itself. If it inherited them, an old revision would run with
    the new one's settings.
    """

    variables: dict[str, str]
    folder: str
    path: list[str]


_remembered: ContextVar[Surroundings | None] = ContextVar("surroundings", default=None)


def starting_surroundings() -> Surroundings:
    """As they were when the outermost `remembering_surroundings` block began, or else as they are."""
    return _remembered.get() or Surroundings(
        dict(os.environ), os.getcwd(), [os.path.abspath(entry) for entry in sys.path]
    )


def starting_folder() -> str:
    return remembered.folder if (remembered := _remembered.get()) else os.getcwd()


@contextmanager
def remembering_surroundings() -> Iterator[None]:
    outer = _remembered.get()
    _remembered.set(starting_surroundings())
    try:
        yield
    finally:
        _remembered.set(outer)


def put_first_on_path(folder: str) -> None:
    """For this process and for its workers."""
    sys.path.insert(0, folder)
    if remembered := _remembered.get():
        remembered.path.insert(0, folder)


@contextmanager
def working_in(folder: str) -> Iterator[None]:
    """Enter `folder`, and come back wherever the block goes."""
    before = os.getcwd()
    if folder != before:
        os.chdir(folder)
    try:
        yield
    finally:
        if os.getcwd() != before:
            os.chdir(before)


def load_object(reference: str) -> Any:
    """Import `module:name`, with the working directory on the path."""
    module_name, _, attribute_path = reference.partition(":")
    if not module_name or not attribute_path or module_name.endswith(".py") or "/" in module_name:
        raise ReplayUsageError(f"{reference!r} is not of the form module:name, such as shop.app:Shop")
    if starting_folder() not in sys.path:
        put_first_on_path(starting_folder())
    try:
        with distrusting_racy_bytecode():
            found: Any = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        location = raised_at(error)
        where = f" ({location})" if location else ""
        is_missing = isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
        kind = NotDefined if is_missing else ReplayUsageError
        raise kind(f"cannot import {module_name}: {describe_exception(error)}{where}") from error
    for name in attribute_path.split("."):
        try:
            found = getattr(found, name)
        except AttributeError:
            raise NotDefined(f"{module_name} has nothing named {attribute_path!r}") from None
    return found


@contextmanager
def distrusting_racy_bytecode() -> Iterator[None]:
    """Within the block, compile a user's module afresh if its cached bytecode could be stale.

    Python accepts a cache whose source has the same size and the same time to the second. So after
    a quick edit or checkout, as under `git bisect run`, it would replay the old code, and pass.
    Blocks may overlap, in any threads. The last one to end puts importlib back as it was.
    """
    global _distrusting_blocks
    # Finding them imports a module, which must not come back here.
    _library_folders()
    with _patching:
        if not _distrusting_blocks:
            stats = functools.partialmethod(_stats_if_safe, SourceFileLoader.path_stats)
            set_for_now(_patch, SourceFileLoader, "path_stats", stats)
        _distrusting_blocks += 1
    try:
        yield
    finally:
        with _patching:
            _distrusting_blocks -= 1
            if not _distrusting_blocks:
                _patch.close()


def _stats_if_safe(
    loader: SourceFileLoader, path_stats: Callable[..., Mapping[str, Any]], path: str
) -> Mapping[str, Any]:
    stats = path_stats(loader, path)
    cache = importlib.util.cache_from_source(path)
    if is_user_file(path) and os.path.exists(cache) and 0 <= stats["mtime"] - os.stat(cache).st_mtime < 1:
        # The loader takes this to mean that the cache can be neither read nor written.
        raise OSError(f"{path} changed within a second of being cached")
    return stats


def import_extra(module_name: str, extra: str) -> ModuleType:
    """Import a library that only one of our extras installs."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ReplayUsageError(
            f"{module_name} is needed here, and cannot be imported ({error}). "
            f"Install it with: pip install 'lzreplay[{extra}]'"
        ) from error


@functools.cache
def _library_folders() -> tuple[str, ...]:
    package = Path(__file__).parent
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders += [
        sysconfig.get_path("scripts"),
        str(package),
        str(package.parent / "adapters" / "lzreplay_adapters"),
    ]
    # A file may be named through a symbolic link, or with the link resolved.
    return tuple({os.path.join(folder, "") for folder in (*folders, *map(os.path.realpath, folders))})


def is_user_file(filename: str) -> bool:
    return not filename.startswith(("<", *_library_folders()))


def format_location(filename: str, line: int | None) -> str:
    """`file:line`, relative to the folder that the check began in, where the file is under it."""
    return f"{filename.removeprefix(os.path.join(starting_folder(), ''))}:{line}"


def raised_at(error: BaseException) -> str | None:
    """The innermost line of the user's code that `error` passed through."""
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((format_location(*place) for place in reversed(lines) if is_user_file(place[0])), None)
