"""Import the user's code, and tell it apart from libraries."""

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
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from lzreplay.errors import ReplayUsageError
from lzreplay.patches import set_for_now
from lzreplay.text import describe_exception

_patch, _patching, _distrusting_blocks = ExitStack(), threading.Lock(), 0


def load_object(reference: str) -> Any:
    """Import `module:name`, with the working directory on the path."""
    module_name, _, attribute_path = reference.partition(":")
    if not module_name or not attribute_path or module_name.endswith(".py") or "/" in module_name:
        raise ReplayUsageError(f"{reference!r} is not of the form module:name, such as shop.app:Shop")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        with distrusting_racy_bytecode():
            found: Any = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        location = raised_at(error)
        where = f" ({location})" if location else ""
        raise ReplayUsageError(f"cannot import {module_name}: {describe_exception(error)}{where}") from error
    for name in attribute_path.split("."):
        try:
            found = getattr(found, name)
        except AttributeError:
            raise ReplayUsageError(f"{module_name} has nothing named {attribute_path!r}") from None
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
    """`file:line`, relative to the working directory where the file is under it."""
    return f"{filename.removeprefix(os.path.join(os.getcwd(), ''))}:{line}"


def raised_at(error: BaseException) -> str | None:
    """The innermost line of the user's code that `error` passed through."""
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((format_location(*place) for place in reversed(lines) if is_user_file(place[0])), None)
