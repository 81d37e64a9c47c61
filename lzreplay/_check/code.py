"""Load the code that a check names, and keep what that code registers to the check."""

import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from lzreplay._base.imports import imported_closure
from lzreplay._base.loading import NotDefined, importing_user_code, load_object
from lzreplay._base.options import Option
from lzreplay._base.user_code import counting_as_the_users, describe_failure, is_user_frame, loaded_files
from lzreplay._check.check import Check
from lzreplay._encoding.rules.registry import Scope, registering_for, scoped, take_turn
from lzreplay._workers.time_limit import TimeLimit
from lzreplay.errors import ReplayUsageError

# The folder that importing each `module:name` moved to. A second import would not move there again.
_folders: dict[str, str] = {}
_set_up: list[object] = []


@contextmanager
def code_of(check: Check, lacking: set[str] | None = None) -> Iterator[Any]:
    """Call the check's `setup`, and yield its subject. For `lacking`, see `loaded`."""
    parts = [check.subject, check.setup, *check.options.values()]
    modules = [
        _module_of(one) for part in parts for one in (part if isinstance(part, list | tuple) else [part])
    ]
    # A module that a check loaded first registers nothing when the program imports it too.
    callers = {
        frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()) if is_user_frame(frame)
    }
    # What they import is known only once they are loaded.
    reached = cache(lambda _modules_loaded: _files_reached(modules, callers))
    scope = Scope((modules[0] if modules else None, check.setup), lambda: reached(len(sys.modules)))
    with importing_user_code(check.subject), scoped(scope):
        with TimeLimit(check.timeout_s):
            for setup in _defined([check.setup], lacking):
                _call_setup(setup)
            subject = _load_subject(check.subject)
        take_turn(scope)
        with counting_as_the_users(subject):
            yield subject


def loaded(option: Option, value: Any, lacking: set[str] | None = None) -> Any:
    """An adapter's option, with any `module:name` in it imported.

    If `lacking` is given, a name that does not exist is added to it and left out. That may leave None.
    """
    if option.kind != "code":
        return value
    if option.shape == "many":
        return tuple(map(_load, _defined(value, lacking)))
    return next(map(_load, _defined([value], lacking)), None)


def loaded_scrub(given: Any) -> Any:
    """The function that `--scrub` names, or None."""
    if (scrub := _load(given)) is not None and not callable(scrub):
        raise ReplayUsageError(f"--scrub takes a function of one payload, not a {type(scrub).__name__}")
    return scrub


def loaded_key(given: Any) -> Any:
    """What `--encrypt-with` names: a variable's text, or an object. Errors never quote what may be a key."""
    if not isinstance(given, str):
        return given
    is_code = all(part.isidentifier() for part in given.replace(":", ".", 1).split(".")) and ":" in given
    if not (key := _load(given) if is_code else os.environ.get(given)):
        raise ReplayUsageError(
            "--encrypt-with names no key. Give the name of a variable that is set, or module:name, "
            "and never the key itself."
        )
    return key


def _defined(names: Iterable[Any], lacking: set[str] | None) -> Iterator[Any]:
    for name in names:
        try:
            _load(name)
        except NotDefined:
            if lacking is None:
                raise
            lacking.add(name)
        else:
            yield name


def _call_setup(given: Any) -> None:
    """Call the `--setup` function, once in each process."""
    if given is None or (setup := _load(given)) in _set_up:
        return
    try:
        with registering_for(given):
            setup()
    except (Exception, SystemExit) as error:
        raise ReplayUsageError(f"--setup failed: {describe_failure(error)}") from error
    _set_up.append(setup)


def _load_subject(subject: Any) -> Any:
    """A name with no colon is a module, for an adapter to find its subjects in."""
    is_module = isinstance(subject, str) and all(map(str.isidentifier, subject.split(".")))
    if is_module and not subject.endswith(".py"):
        return sys.modules[_load(f"{subject}:__name__")]
    return _load(subject)


def _load(code: Any) -> Any:
    if not isinstance(code, str):
        return code
    before, is_loaded = os.getcwd(), _module_of(code) in sys.modules
    found = load_object(code)
    if os.getcwd() != before:
        _folders[code] = os.getcwd()
    elif is_loaded and code in _folders:
        os.chdir(_folders[code])
    return found


def _module_of(code: object) -> str | None:
    return code.partition(":")[0] if isinstance(code, str) else getattr(code, "__module__", None)


def _files_reached(modules: list[str | None], callers: set[str]) -> set[Path]:
    """The user's files that the callers, the modules and their parent packages import."""
    files = loaded_files()
    names = {
        name.rsplit(".", depth)[0] for name in filter(None, modules) for depth in range(name.count(".") + 1)
    }
    starts = callers.union(files[name] for name in names & files.keys())
    return set().union(*(imported_closure(Path(file).resolve()) for file in starts))
