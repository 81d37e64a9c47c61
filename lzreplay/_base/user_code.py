"""Tell the user's code apart from libraries, from lzreplay and from its adapters.

The user's code is all that is not installed, and the subject's own package even if it is.
An adapter's code is the module or package that its entry point names.
"""

import functools
import importlib.util
import inspect
import os
import re
import site
import sys
import sysconfig
import traceback
import typing
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType, ModuleType

from lzreplay._base.adapter_points import adapter_points
from lzreplay._base.surroundings import starting_folder
from lzreplay._base.text import describe_exception

_ENGINE = "lzreplay"
# Of the path of a package, and of a module.
_ENDINGS = (os.sep, ".py")
# The modules of the subjects of the checks that are running now.
_subjects: list[str] = []


class _Boundary:
    """Where the user's code ends, given the subjects. Names and paths are prefixes.

    Patched file functions ask for it, so making it must not call one.
    """

    def __init__(self) -> None:
        shipped, added = _engine_modules()
        subjects = [f"{name}." for name in _subjects if name.partition(".")[0] not in shipped]
        packages = {name.partition(".")[0] for name in subjects}.difference(sys.stdlib_module_names, [""])
        # An adapter's module that defines a subject is the user's code like any other.
        engine = [*shipped, *(one for one in added if not any(s.startswith(f"{one}.") for s in subjects))]
        others = [
            paths for name, paths in (shipped | added).items() if name.partition(".")[0] not in packages
        ]
        homes = (folder + package for folder in _installed_folders() for package in packages)
        self.engine_modules = tuple(f"{name}." for name in engine)
        self.other_paths = ("<", *_installed_folders(), *(path for paths in others for path in paths))
        self.subject_paths = tuple(home + ending for home in homes for ending in _ENDINGS)
        self.by_module: dict[str, bool] = {}
        self.loaded: list[str] = []
        self.own: list[str] = []


_boundary = functools.cache(_Boundary)


@contextmanager
def counting_as_the_users(subject: object) -> Iterator[None]:
    """Within the block, the subject's package is the user's code wherever it is installed.

    `subject` is a `module:name`, an object, or a list of them.
    """
    names = list(_modules_of(subject))
    _subjects.extend(names)
    _boundary.cache_clear()
    _boundary()
    try:
        yield
    finally:
        for name in names:
            _subjects.remove(name)
        _boundary.cache_clear()


def subject_modules() -> tuple[str, ...]:
    """What a worker must give `counting_as_the_users`, before it imports anything of the user's."""
    return tuple(_subjects)


def is_user_file(filename: str) -> bool:
    boundary = _boundary()
    return not filename.startswith(boundary.other_paths) or filename.startswith(boundary.subject_paths)


def is_project_path(path: str) -> bool:
    """Whether a file or a folder is the user's and is not installed, so that it may belong to a checkout."""
    return not os.path.join(path, "").startswith(_boundary().other_paths)


def is_engine_module(name: object) -> bool:
    """Whether the module is part of lzreplay or of an adapter."""
    return f"{name}.".startswith(_boundary().engine_modules)


def is_user_frame(frame: FrameType) -> bool:
    code = frame.f_code
    # A notebook's cell has no file. Nor has a dataclass's generated __init__, which has no line to show.
    is_main = frame.f_globals.get("__name__") == "__main__" and "__create_fn__" not in code.co_qualname
    return is_main or is_user_file(code.co_filename)


def is_user_module(name: object) -> bool:
    if not isinstance(name, str):
        return False
    # A class that was sent to a worker by value may name a module that is not loaded there.
    if name == "__main__" or (module := sys.modules.get(name)) is None:
        return True
    return (file := _file_of(module)) is not None and is_user_file(file)


def is_user_class(cls: type) -> bool:
    known = _boundary().by_module
    if cls.__module__ not in known:
        known[cls.__module__] = is_user_module(cls.__module__)
    return known[cls.__module__]


def user_modules() -> dict[str, ModuleType]:
    """The user's modules that are loaded now."""
    boundary = _boundary()
    if boundary.loaded != (loaded := list(sys.modules)):
        boundary.loaded, boundary.own = loaded, list(filter(is_user_module, loaded))
    return {name: one for name in boundary.own if isinstance(one := sys.modules.get(name), ModuleType)}


def user_files() -> dict[str, str]:
    """The file of each of the user's modules that is loaded now, other than `__main__`."""
    return {name: file for name, file in loaded_files().items() if is_user_file(file)}


def loaded_files() -> dict[str, str]:
    """The file of each module that is loaded now, other than `__main__`."""
    modules = list(sys.modules.items())
    return {name: file for name, module in modules if name != "__main__" and (file := _file_of(module))}


def is_class_variable(cls: type, name: str) -> bool:
    """Whether the class or a base annotates this attribute as a `ClassVar`, under any alias."""
    return any(_is_class_var(_annotations(owner).get(name), owner.__module__) for owner in cls.__mro__)


def format_location(filename: str, line: int | None) -> str:
    """`file:line`, relative to the folder that the check began in, where the file is under it."""
    return f"{filename.removeprefix(os.path.join(starting_folder(), ''))}:{line}"


def raised_at(error: BaseException) -> str | None:
    """The innermost line of the user's code that `error` passed through."""
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((format_location(*place) for place in reversed(lines) if is_user_file(place[0])), None)


def describe_failure(error: BaseException) -> str:
    """The exception, with the line of the user's that raised it if there is one."""
    location = raised_at(error)
    return describe_exception(error) + (f" ({location})" if location else "")


def _annotations(cls: type) -> Mapping[str, object]:
    if sys.version_info < (3, 14):
        return inspect.get_annotations(cls)
    import annotationlib  # type: ignore[import-not-found,unused-ignore]

    # Reading annotations evaluates them there, and one may name what is imported only for type checkers.
    return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)


def _is_class_var(annotation: object, module: str) -> bool:
    if isinstance(text := getattr(annotation, "__forward_arg__", annotation), str):
        # Only the outermost name is looked up, since the rest need not exist.
        first, *rest = text.partition("[")[0].strip().split(".")
        names = {"typing": typing, **vars(typing), **getattr(sys.modules.get(module), "__dict__", {})}
        annotation = functools.reduce(lambda owner, name: getattr(owner, name, None), rest, names.get(first))
    return annotation is typing.ClassVar or typing.get_origin(annotation) is typing.ClassVar


def _file_of(module: object) -> str | None:
    # Asking a lazy module for an attribute would load it.
    is_module = issubclass(type(module), ModuleType)
    file = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
    return file if isinstance(file, str) else None


def _modules_of(subject: object) -> Iterator[str]:
    for part in subject if isinstance(subject, list | tuple) else [subject]:
        if isinstance(part, str):
            yield part.partition(":")[0]
            continue
        module = str(getattr(part, "__module__", ""))
        # An instance of a library's class, such as a system of applications, only names the user's code.
        if module and not callable(part) and module.partition(".")[0] in _libraries():
            continue
        # An adapter may wrap the user's code in an object or a closure of its own.
        if not is_engine_module(module) or "<locals>" not in getattr(part, "__qualname__", "<locals>"):
            yield module


@functools.cache
def _libraries() -> set[str]:
    """The names of the libraries that lzreplay and its own adapters depend on."""
    from importlib.metadata import requires

    return {re.split(r"[^\w-]", requirement)[0] for requirement in requires(_ENGINE) or ()}


@functools.cache
def _engine_modules() -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The packages that lzreplay ships, and the modules of other adapters, each with its paths."""
    shipped, added = {_ENGINE: _spellings(os.path.dirname(os.path.dirname(__file__)))}, {}
    for point in adapter_points():
        package, *inner = point.module.split(".")
        if package not in shipped and (spec := importlib.util.find_spec(package)):
            home = next(iter(spec.submodule_search_locations or ()), str(spec.origin).removesuffix(".py"))
            if point.distribution == _ENGINE:
                shipped[package] = _spellings(home)
            else:
                added[point.module] = _spellings(os.path.join(home, *inner))
    return shipped, added


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = [*map(sysconfig.get_path, ["stdlib", "scripts"]), *site.getsitepackages()]
    folders.append(site.getusersitepackages())
    return tuple({path for folder in folders for path in _spellings(folder, [os.sep])})


def _spellings(path: str, endings: Iterable[str] = _ENDINGS) -> list[str]:
    """The path with each ending, both as it is given and with its symbolic links resolved."""
    return [start + ending for start in {path, os.path.realpath(path)} for ending in endings]
