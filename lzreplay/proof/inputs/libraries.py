"""Reach into the libraries that read variables or open connections where no hook of Python's sees it."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from lzreplay.patches import set_for_now, stand_in
from lzreplay.proof.inputs.environment import Environment
from lzreplay.proof.inputs.guard import Guard
from lzreplay.proof.new_code import found_by_others
from lzreplay.proof.reads import Reader

# The functions that hand an address to compiled code.
_CONNECTORS = {
    "psycopg": ("connect",),
    "psycopg2": ("connect",),
    "grpc": ("insecure_channel", "secure_channel"),
    "grpc.aio": ("insecure_channel", "secure_channel"),
}
_ADDRESS_KEYWORDS = ("conninfo", "dsn", "target", "host", "hostaddr", "port", "service", "dbname", "database")
_LIBPQ_VARIABLES = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGSERVICE", "PGDATABASE")


def install(stack: ExitStack, reader: Reader, guard: Guard, environment: Environment) -> None:
    def announce(library: str, frame: FrameType, args: Sequence[Any], named: Mapping[str, Any]) -> None:
        address = [*args[:1], *map(named.get, _ADDRESS_KEYWORDS), *map(os.environ.get, _LIBPQ_VARIABLES)]
        guard.hear_of_a_driver(library, repr(address), frame)
        if (caller := reader.subject(frame)) and caller.frame and caller.via != "import":
            reader.note("network", caller)

    def connect(library: str, frame: FrameType, real: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        announce(library, frame, args, named)
        return real(*args, **named)

    def watch_driver(module: ModuleType) -> None:
        name = module.__name__
        handlers = dict.fromkeys(_CONNECTORS[name], functools.partial(connect, name))
        stand_in(stack, reader.code.modules().values(), module, handlers)
        for cls in (module.Connection, module.AsyncConnection) if name == "psycopg" else ():
            _announce_calls(stack, cls, functools.partial(announce, name))

    patches: dict[str, Callable[[ModuleType], None]] = dict.fromkeys(_CONNECTORS, watch_driver)
    patches["pydantic_settings"] = functools.partial(_watch_settings, stack, environment)
    for name, patch in patches.items():
        if module := sys.modules.get(name):
            patch(module)
    sys.meta_path.insert(0, finder := _AfterImport(patches))
    stack.callback(sys.meta_path.remove, finder)


def _announce_calls(stack: ExitStack, cls: Any, announce: Callable[..., None]) -> None:
    """With a frame of ours above it, the driver also reads its own variables as they really are."""
    method = vars(cls)["connect"]

    def connect(owner: type, /, *args: Any, **named: Any) -> Any:
        announce(sys._getframe(1), args, named)
        return method.__func__(owner, *args, **named)

    async def connect_later(owner: type, /, *args: Any, **named: Any) -> Any:
        announce(sys._getframe(1), args, named)
        return await method.__func__(owner, *args, **named)

    stack.callback(setattr, cls, "connect", method)
    cls.connect = classmethod(connect_later if inspect.iscoroutinefunction(method.__func__) else connect)


def _watch_settings(stack: ExitStack, environment: Environment, module: ModuleType) -> None:
    """pydantic-settings looks each field up in its own copy of the environment, `env_vars`."""
    source, real = module.EnvSettingsSource, module.EnvSettingsSource.get_field_value

    def get_field_value(self: Any, *args: Any, **named: Any) -> Any:
        frame, copy = sys._getframe(1), self.env_vars

        class Asking(dict[str, Any]):
            def get(_, key: str, default: Any = None) -> Any:
                spellings = (name for name in os.environ if name.lower() == key)
                name = key if self.case_sensitive else next(spellings, key.upper())
                is_varied = environment.varies_setting(name, self.settings_cls, frame)
                return environment.value_of(name) if is_varied else copy.get(key, default)

        with ExitStack() as lookup:
            if not isinstance(self, module.DotEnvSettingsSource):
                set_for_now(lookup, self, "env_vars", Asking(copy))
            return real(self, *args, **named)

    set_for_now(stack, source, "get_field_value", get_field_value)


class _AfterImport:
    """A finder that has each of these modules patched as soon as it has run."""

    def __init__(self, patches: Mapping[str, Callable[[ModuleType], None]]) -> None:
        self._patches = patches

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = found_by_others(self, name, path, target) if name in self._patches else None
        if spec and spec.loader:
            spec.loader = _PatchingLoader(spec.loader, self._patches[name])  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    def __init__(self, loader: Any, patch: Callable[[ModuleType], None]) -> None:
        self._loader, self._patch = loader, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._patch(module)
