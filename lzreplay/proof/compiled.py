"""Tell which libraries have compiled code that can read the clock, a variable or a file unseen."""

import functools
import mmap
import sys
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from types import BuiltinFunctionType, FrameType, ModuleType

# A library that asks the system for any of these holds the function's name, for the linker.
_SYSTEM_CALLS = (b"clock_gettime", b"gettimeofday", b"GetSystemTimeAsFileTime", b"getenv", b"fopen")
_IMMUTABLE_TYPE_FLAG = 1 << 8


def library_of(function: object) -> str | None:
    """The package of a compiled function, method or class, if that could read something by itself."""
    owner = getattr(function, "__self__", None)
    if isinstance(function, type) or owner is None or isinstance(owner, ModuleType):
        module = getattr(function, "__module__", None)
    else:
        cls = owner if isinstance(owner, type) else type(owner)
        name = getattr(function, "__name__", "")
        module = next((base.__module__ for base in cls.__mro__ if name in vars(base)), None)
    package = str(module).partition(".")[0]
    return package if package not in sys.stdlib_module_names and _reads_by_itself(package) else None


def libraries_named_by(frame: FrameType) -> Iterator[str]:
    """Those of the compiled classes that a function names, since a profiler is not told of their calls."""
    names = frame.f_code.co_names
    values = [frame.f_globals.get(name) for name in names]
    values += [vars(one).get(name) for one in values if type(one) is ModuleType for name in names]
    for value in values:
        is_class = issubclass(type(value), type) and value.__flags__ & _IMMUTABLE_TYPE_FLAG  # type: ignore[union-attr]
        if (is_class or type(value) is BuiltinFunctionType) and (library := library_of(value)):
            yield library


@functools.cache
def _reads_by_itself(package: str) -> bool:
    modules = (module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package)
    files = (vars(module).get("__file__") for module in modules if isinstance(module, ModuleType))
    return any(_names_a_system_call(file) for file in files if str(file).endswith(tuple(EXTENSION_SUFFIXES)))


def _names_a_system_call(path: str | None) -> bool:
    with open(str(path), "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        # `time` is a common word, so it counts only in the linker's table, which has no two zeros in a row.
        within = max(contents.find(b"PyInit_"), 0)
        table = contents[contents.rfind(b"\0\0", 0, within) + 1 : contents.find(b"\0\0", within) + 1]
        return b"time\0" in table or any(contents.find(name + b"\0") >= 0 for name in _SYSTEM_CALLS)
