"""A setting that has one name as a flag, a keyword and a key of the config."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from lzreplay.errors import ReplayUsageError

_TYPE_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


@dataclass(frozen=True)
class Option:
    """`--some-name` on the command line, and `some_name` in the harness and the config.

    A `reading` option is kept in the fingerprint, and applies again when it is verified. A `code`
    option is an object or its `module:name`, and reaches the adapter as the object. A `connection`
    option may be a secret, so it is never printed. A `picking` option
    chooses streams for this run alone. Only `reading` options are stored.

    `type` is that of each value, and `least` the smallest number allowed. An option that
    `observes` lists names of more to observe, as `--observe` does.
    """

    name: str
    help: str
    kind: Literal["reading", "code", "connection", "picking"] = "reading"
    shape: Literal["one", "many", "flag"] = "one"
    metavar: str | None = None
    type: builtins.type[str | int | float] = str
    least: int | None = None
    observes: bool = False

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    def convert(self, given: object) -> Any:
        """Give the value its type and shape, whether it came from a command line, a file or Python."""
        is_text = isinstance(given, Typed)
        if self.shape == "many":
            if isinstance(given, Iterable) and not isinstance(given, str | type):
                return tuple(self._convert_one(one, is_text) for one in given)
            return (self._convert_one(given, is_text),)
        if isinstance(given, Typed):
            if len(given) > 1:
                raise ReplayUsageError(f"{self.flag} was given {len(given)} times, and takes one value")
            (given,) = given
        return self._convert_one(given, is_text)

    def _convert_one(self, given: Any, is_text: bool) -> Any:
        if self.kind == "code":
            return given
        wanted: builtins.type[Any] = bool if self.shape == "flag" else self.type
        if wanted is str and not isinstance(given, bool | list | tuple | dict):
            return str(given)
        value = given
        if is_text and isinstance(given, str):
            with suppress(ValueError, KeyError):
                value = {"true": True, "false": False}[given.lower()] if wanted is bool else wanted(given)
        if type(value) is not wanted and (wanted, type(value)) != (float, int):
            raise ReplayUsageError(f"{self.flag} takes {_TYPE_WORDS[wanted]}, not {given!r}")
        if self.least is not None and value < self.least:
            raise ReplayUsageError(f"{self.flag} must be at least {self.least}, not {value}")
        return value


class Typed(tuple[str | bool, ...]):
    """Text that is still to be read as its type: what a flag was given, each time that it appeared."""


def flag_of(option_name: str) -> str:
    return "--" + option_name.replace("_", "-")
