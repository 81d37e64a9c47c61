"""Carry the user's objects to another interpreter, with what they need in order to work there.

A class or function goes by name if its module can be loaded from a file, even one that is not on
the path, as a test module often is not. Lambdas, closures and whatever `__main__` holds go by value.
"""

import functools
import io
import marshal
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import BuiltinFunctionType, CodeType, MethodType, ModuleType
from typing import Any

import cloudpickle

from lzreplay._base.text import describe_exception
from lzreplay._base.user_code import is_user_file, user_files
from lzreplay.errors import ReplayProofError, ReplayWorkerError

_CachedFunction = type(functools.cache(len))
# What these offer is defined elsewhere, or bound to an object that would be copied with it.
_FACADES = ("random", "os", "socket", "sqlite3")
_ClassName = tuple[str, str]
_Block = Callable[[], AbstractContextManager[object]]

_blocks_for_workers: list[_Block] = []
# What a worker has entered, and never leaves.
until_killed = ExitStack()


class CannotSend(ReplayWorkerError):
    """A value could not be packed here, or unpacked there."""


@contextmanager
def in_workers_too(block: _Block) -> Iterator[None]:
    """Each worker that is started meanwhile enters `block()`, before it unpacks anything else."""
    _blocks_for_workers.append(block)
    try:
        yield
    finally:
        _blocks_for_workers.remove(block)


def pack(value: object, *, inherit: bool = True) -> bytes:
    """With `inherit`, the receiver also gets this process's own modules, encoders and old names."""
    with _running_modules_by_value():
        inheritance = (_module_files(), *_registrations(), dumps(_blocks_for_workers)) if inherit else None
        try:
            return pickle.dumps((inheritance, dumps(value)))
        except Exception as error:
            raise CannotSend(f"cannot send the work to a worker: {describe_exception(error)}") from error


def unpack(packed: bytes) -> Any:
    inheritance, body = pickle.loads(packed)
    if inheritance:
        _inherit(*inheritance)
    try:
        return pickle.loads(body)
    except ReplayProofError:
        raise
    except BaseException as error:
        raise CannotSend(f"a worker cannot load the work: {describe_exception(error)}") from error


def dumps(value: object) -> bytes:
    """The value alone, for `pickle.loads`."""
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def running_modules() -> list[ModuleType]:
    """The user's modules whose top level is running now. Importing one would repeat the present call."""
    frames = (frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
    names = {
        frame.f_globals.get("__name__")
        for frame in frames
        if frame.f_code.co_name == "<module>" and is_user_file(frame.f_code.co_filename)
    }
    return [sys.modules[name] for name in names if name in sys.modules and name != "__main__"]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            # cloudpickle drops the file's name, which reports give with the line.
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CachedFunction and _goes_by_value(value):
            return _cache_again, (value.__wrapped__, value.cache_parameters())
        if type(value) in (BuiltinFunctionType, MethodType):
            name = getattr(value, "__name__", "")
            for module in map(sys.modules.get, _FACADES):
                if getattr(module, name, None) is value:
                    return getattr, (module, name)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            # cloudpickle drops it, and a nested class is encoded under it.
            reduced[2][0]["__qualname__"] = value.__qualname__
        return reduced


def _goes_by_value(function: Any) -> bool:
    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return function.__module__ in by_value or "<locals>" in function.__qualname__


def _cache_again(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


@contextmanager
def _running_modules_by_value() -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in running_modules() if module.__name__ not in already]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _module_files() -> dict[str, str]:
    return {name: os.path.abspath(file) for name, file in user_files().items() if file.endswith(".py")}


def _registrations() -> tuple[dict[_ClassName, bytes | str], dict[_ClassName, str]]:
    """Each encoder is packed apart, or replaced by why it cannot be: most are for other classes."""
    from lzreplay._encoding.rules.registry import ENCODERS, OLD_NAMES

    encoders: dict[_ClassName, bytes | str] = {}
    for place, function in ENCODERS.latest().items():
        try:
            encoders[place] = function.packed if isinstance(function, _LateEncoder) else dumps(function)
        except Exception as error:
            encoders[place] = describe_exception(error)
    return encoders, OLD_NAMES.latest()


def _inherit(
    files: Mapping[str, str],
    encoders: Mapping[_ClassName, bytes | str],
    names: Mapping[_ClassName, str],
    blocks: bytes,
) -> None:
    present = {name: file for name, file in files.items() if os.path.isfile(file)}
    sys.meta_path[:] = [_FromFiles(present), *sys.meta_path, _EmptyParents(present)]
    if encoders or names:
        from lzreplay._encoding.rules.registry import register_encoder, register_name

        for place, packed in encoders.items():
            register_encoder(_namesake(place), _LateEncoder(packed))
        for place, name in names.items():
            register_name(_namesake(place), name)
    for block in pickle.loads(blocks):
        until_killed.enter_context(block())


def _namesake(place: _ClassName) -> type:
    """An empty class with this module and name. Registering it spares importing the real one."""
    return type("Namesake", (), {"__module__": place[0], "__qualname__": place[1]})


class _LateEncoder:
    """Unpacked on first use, so that an encoder that is never needed imports nothing."""

    def __init__(self, packed: bytes | str) -> None:
        self.packed = packed

    @functools.cached_property
    def _function(self) -> Any:
        if isinstance(self.packed, str):
            raise CannotSend(f"it cannot be sent to a worker ({self.packed}), so prove needs fresh=False")
        return pickle.loads(self.packed)

    def __call__(self, value: object) -> object:
        return self._function(value)


class _FromFiles:
    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self._files[name]) if name in self._files else None


class _EmptyParents:
    """Supplies empty parent packages, since pytest names test modules after folders that are not."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_parent = any(module.startswith(f"{name}.") for module in self._files)
        return ModuleSpec(name, None, is_package=True) if is_parent else None
