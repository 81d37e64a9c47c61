"""Import the user's code, and tell it apart from libraries."""

import functools
import importlib
import os
import site
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from lzreplay.errors import ReplayUsageError
from lzreplay.text import describe_exception


def load_object(reference: str) -> Any:
    """Import `module:name`, with the working directory on the path."""
    module_name, _, attribute_path = reference.partition(":")
    if not module_name or not attribute_path or module_name.endswith(".py") or "/" in module_name:
        raise ReplayUsageError(f"{reference!r} is not of the form module:name, such as shop.app:Shop")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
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
    return tuple(os.path.join(folder, "") for folder in folders)


def is_user_file(filename: str) -> bool:
    return not filename.startswith(("<", *_library_folders()))


def format_location(filename: str, line: int | None) -> str:
    """`file:line`, relative to the working directory where the file is under it."""
    return f"{filename.removeprefix(os.path.join(os.getcwd(), ''))}:{line}"


def raised_at(error: BaseException) -> str | None:
    """The innermost line of the user's code that `error` passed through."""
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((format_location(*place) for place in reversed(lines) if is_user_file(place[0])), None)
