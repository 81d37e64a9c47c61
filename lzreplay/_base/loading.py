"""Import the user's code as it is on disk now."""

import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partialmethod
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from lzreplay._base.patches import set_for_now
from lzreplay._base.surroundings import starting_folder, starting_surroundings
from lzreplay._base.user_code import counting_as_the_users, describe_failure, is_user_file
from lzreplay.errors import ReplayUsageError

# Blocks of `importing_user_code` may overlap, in any threads. They share these patches.
_patches, _lock, _blocks = ExitStack(), threading.Lock(), 0


class NotDefined(ReplayUsageError):
    """The module or the name in a `module:name` does not exist."""


@contextmanager
def importing_user_code(subject: object = ()) -> Iterator[None]:
    """Within the block, no stale bytecode runs, and the subject's package counts as the user's code.

    The last block to end puts back importlib, and takes off `sys.path` what `load_object` put there.
    """
    global _blocks
    with counting_as_the_users(subject):
        with _lock:
            if not _blocks:
                get_data = partialmethod(_get_data_unless_stale, SourceFileLoader.get_data)
                set_for_now(_patches, SourceFileLoader, "get_data", get_data)
            _blocks += 1
        try:
            yield
        finally:
            with _lock:
                _blocks -= 1
                if not _blocks:
                    _patches.close()


def put_first_on_path(folder: str) -> None:
    """Put it first for this process and its workers, until any `importing_user_code` block ends."""
    starting_surroundings().path.insert(0, folder)
    sys.path.insert(0, folder)
    if _blocks:
        _patches.callback(take_off_path, folder)


def src_folders(root: Path) -> list[str]:
    """The root's `src`, if modules are imported from it. A `src` that is itself a package does not count."""
    src = root / "src"
    return [str(src)] if src.is_dir() and not (src / "__init__.py").exists() else []


def load_object(reference: str) -> Any:
    """Import `module:name`, with the working directory on the path."""
    module_name, _, attribute_path = reference.partition(":")
    if not module_name or not attribute_path or module_name.endswith(".py") or "/" in module_name:
        raise ReplayUsageError(f"{reference!r} is not of the form module:name, such as shop.app:Shop")
    if starting_folder() not in sys.path:
        put_first_on_path(starting_folder())
    try:
        with importing_user_code():
            found: Any = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        cause = describe_failure(error)
        is_missing = isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
        kind = NotDefined if is_missing else ReplayUsageError
        if isinstance(error, getattr(sys.modules.get("django.core.exceptions"), "AppRegistryNotReady", ())):
            cause += ". Give --setup django:setup."
        raise kind(f"cannot import {module_name}: {cause}") from error
    for name in attribute_path.split("."):
        try:
            found = getattr(found, name)
        except AttributeError:
            raise NotDefined(f"{module_name} has nothing named {attribute_path!r}") from None
    return found


def import_extra(module_name: str, extra: str) -> ModuleType:
    """Import a library that only one of our extras installs."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ReplayUsageError(
            f"{module_name} is needed here, and cannot be imported ({error}). "
            f"Install it with: pip install 'lzreplay[{extra}]'"
        ) from error


def _get_data_unless_stale(loader: SourceFileLoader, get_data: Callable[..., bytes], path: str) -> bytes:
    """Refuse cached bytecode that was not written after its source last changed, so that it is made anew.

    Python accepts a cache whose source has the same size and the same time to the second. So after
    a quick edit or checkout, as under `git bisect run`, it would replay the old code, and pass.
    """
    if str(path).endswith(".pyc") and is_user_file(str(loader.path)):
        source = os.stat(loader.path)
        # A tool may set the time of modification back, but not the time of change.
        if os.stat(path).st_mtime_ns <= max(source.st_mtime_ns, source.st_ctime_ns):
            raise OSError(f"{path} is no newer than its source")
    return get_data(loader, path)


def take_off_path(folder: str) -> None:
    with suppress(ValueError):
        sys.path.remove(folder)
