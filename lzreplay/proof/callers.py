"""Work out from the stack on whose behalf a call is made."""

import gc
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType, ModuleType

from lzreplay.loading import format_location, is_user_file

_OURS = ("lzreplay", "lzreplay_adapters")
_OUR_LOOP = "lzreplay.replay.settling"
_LOGGERS = ("logging", "structlog", "loguru", "warnings", "linecache", "traceback")
# These look for installed packages and their data, as an import does.
_FINDERS = ("importlib.metadata", "importlib_metadata", "pkg_resources", "zoneinfo")


@dataclass(frozen=True, slots=True)
class Caller:
    """`frame` is the innermost one of the user's code, if any lies between the call and ours.

    `via` is what stands between the two: `nothing`, `stdlib`, a `library`, the `import` of a
    library, or `logging`. `at_import` says that a module of the user's is being imported.
    """

    frame: FrameType | None
    via: str
    at_import: bool = False


class UserCode:
    """`packages` count as the user's even where they are installed among the libraries."""

    def __init__(self, packages: frozenset[str]) -> None:
        self._packages = packages.difference(_OURS, sys.stdlib_module_names, [""]) | {"__main__"}
        self._loaded: list[str] = []
        self._own: list[str] = []
        self._by_module: dict[str, bool] = {}

    def owns(self, frame: FrameType) -> bool:
        filename = frame.f_code.co_filename
        if filename.startswith("<"):
            # Generated code, such as a dataclass's __init__, has no line to show.
            return _package(frame) == "__main__" and frame.f_code.co_qualname.count("__create_fn__") == 0
        return is_user_file(filename) or _package(frame) in self._packages

    def owns_module(self, name: object) -> bool:
        if not isinstance(name, str):
            return False
        module = sys.modules.get(name)
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        # A class that was sent by value may name a module that is not loaded.
        return (
            module is None
            or name.partition(".")[0] in self._packages
            or (isinstance(file, str) and is_user_file(file))
        )

    def owns_class(self, cls: type) -> bool:
        if cls.__module__ not in self._by_module:
            self._by_module[cls.__module__] = self.owns_module(cls.__module__)
        return self._by_module[cls.__module__]

    def modules(self) -> dict[str, ModuleType]:
        """The user's modules that are loaded now."""
        if self._loaded != (loaded := list(sys.modules)):
            self._loaded, self._own = loaded, list(filter(self.owns_module, loaded))
        return {name: module for name in self._own if isinstance(module := sys.modules.get(name), ModuleType)}

    def caller(self, frame: FrameType | None) -> Caller:
        via = "nothing"
        # The collector may call a monitor's callback under any line of the subject's.
        monitors = [getattr(callback, "__code__", None) for callback in gc.callbacks]
        while frame and (package := _package(frame)) not in _OURS:
            if frame.f_code in monitors:
                return Caller(None, "logging")
            if self.owns(frame):
                return Caller(frame, via, any(one.f_code.co_name == "<module>" for one in self.frames(frame)))
            if package in _LOGGERS:
                return Caller(None, "logging")
            is_finder = str(frame.f_globals.get("__name__")).startswith(_FINDERS)
            if is_finder or frame.f_code.co_filename.startswith("<frozen importlib"):
                via = "import"
            elif package in sys.stdlib_module_names:
                via = "stdlib" if via == "nothing" else via
            elif via != "import" and not frame.f_code.co_filename.startswith("<"):
                via = "library"
            frame = frame.f_back
        return Caller(None, via)

    def frames(self, frame: FrameType | None) -> Iterator[FrameType]:
        """The user's frames from here outwards, as far as ours."""
        while frame and _package(frame) not in _OURS:
            if self.owns(frame):
                yield frame
            frame = frame.f_back


def location_of(frame: FrameType) -> str:
    return format_location(frame.f_code.co_filename, frame.f_lineno)


def _package(frame: FrameType) -> str:
    module = str(frame.f_globals.get("__name__"))
    # The subject calls our event loop as it would call any other.
    return "asyncio" if module == _OUR_LOOP else module.partition(".")[0]
