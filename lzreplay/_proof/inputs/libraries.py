"""Reach into the libraries that read variables or open connections where no hook of Python's sees it."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from types import FrameType, ModuleType
from typing import Any

from lzreplay._base.patches import after_import, set_for_now
from lzreplay._databases.hooks import watches
from lzreplay._proof.inputs.environment import Environment
from lzreplay._proof.inputs.guard import Guard
from lzreplay._proof.inputs.patching import patch_functions
from lzreplay._proof.reads import Reader

# The functions that hand an address to compiled code.
_CONNECTORS = {
    "psycopg": "connect",
    "psycopg2": "connect",
    "grpc": "insecure_channel secure_channel",
    "grpc.aio": "insecure_channel secure_channel",
}
_ADDRESS_KEYWORDS = ("conninfo", "dsn", "target", "host", "hostaddr", "port", "service", "dbname", "database")
_LIBPQ_VARIABLES = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGSERVICE", "PGDATABASE")


def watch_libraries(stack: ExitStack, reader: Reader, guard: Guard, environment: Environment) -> None:
    def announce(library: str, frame: FrameType, args: Sequence[Any], named: Mapping[str, Any]) -> None:
        # Each run has a scratch schema of its own, which is nothing outside it.
        schemas = (one.scratch.schema for one in watches() if one.is_used)
        if any(schema and schema.name == named.get("dbname") for schema in schemas):
            return
        address = [*args[:1], *map(named.get, _ADDRESS_KEYWORDS), *map(os.environ.get, _LIBPQ_VARIABLES)]
        guard.hear_of_a_driver(library, repr(address), frame)
        reader.note_at("network", frame)

    def connect(library: str, frame: FrameType, real: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        announce(library, frame, args, named)
        return real(*args, **named)

    def watch_driver(module: ModuleType) -> None:
        name = module.__name__
        patch_functions(stack, module, _CONNECTORS[name], functools.partial(connect, name))
        for cls in (module.Connection, module.AsyncConnection) if name == "psycopg" else ():
            _announce_calls(stack, cls, functools.partial(announce, name))

    for name in _CONNECTORS:
        after_import(stack, name, watch_driver)
    after_import(stack, "pydantic_settings", functools.partial(_watch_settings, stack, environment))


def _announce_calls(stack: ExitStack, cls: Any, announce: Callable[..., None]) -> None:
    """With a frame of ours above it, the driver also reads its own variables as they really are."""
    method = vars(cls)["connect"]

    def connect(owner: type, /, *args: Any, **named: Any) -> Any:
        announce(sys._getframe(1), args, named)
        return method.__func__(owner, *args, **named)

    async def connect_later(owner: type, /, *args: Any, **named: Any) -> Any:
        announce(sys._getframe(1), args, named)
        return await method.__func__(owner, *args, **named)

    is_async = inspect.iscoroutinefunction(method.__func__)
    set_for_now(stack, cls, "connect", classmethod(connect_later if is_async else connect))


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
