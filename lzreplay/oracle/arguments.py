"""Turn a submission's JSON params into the arguments that a command declares."""

import datetime
import decimal
import inspect
import sys
import typing
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import msgspec
import msgspec.inspect

from lzreplay.oracle.engine import Rejected

RESULT_KEY = "$result"

# Modules often import these for type checkers alone, which leaves their annotations unresolvable.
_COMMON_NAMES = {
    "UUID": uuid.UUID,
    "Decimal": decimal.Decimal,
    "date": datetime.date,
    "datetime": datetime.datetime,
    "timedelta": datetime.timedelta,
    **{name: getattr(typing, name) for name in ("Iterable", "Mapping", "Sequence")},
}
_LENIENT_ANNOTATIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _LENIENT_ANNOTATIONS["annotation_format"] = Format.FORWARDREF


class ParamsError(Exception):
    """A submission does not fit its command. This is never a rejection."""


def command_arguments(
    command: Callable[..., object], params: Mapping[str, Any], results: Mapping[int, object], index: int
) -> dict[str, Any]:
    """`results` holds what each accepted submission returned, and `index` is this submission's."""
    signature = inspect.signature(command, **_LENIENT_ANNOTATIONS)
    try:
        signature.bind(**params)
    except TypeError as error:
        raise ParamsError(str(error)) from error
    parameters = signature.parameters
    arguments = {name: _with_results(value, results, index) for name, value in params.items()}
    for name in arguments:
        if name in parameters and not _is_reference(params[name]):
            try:
                arguments[name] = msgspec.convert(
                    arguments[name],
                    _declared_type(command, parameters[name]),
                    str_keys=True,
                    dec_hook=_construct,
                )
            except msgspec.ValidationError as error:
                # A cause comes from a value object's own check, which may well be a domain rule.
                if error.__cause__:
                    raise error.__cause__ from None
                raise ParamsError(f"parameter `{name}`: {error}") from error
    return arguments


def _is_reference(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {RESULT_KEY}


def _with_results(value: Any, results: Mapping[int, object], index: int) -> Any:
    if _is_reference(value):
        earlier = value[RESULT_KEY]
        if type(earlier) is not int or not 0 <= earlier < index:
            raise ParamsError(
                f"`{RESULT_KEY}` must be the index of an earlier submission, and is {earlier!r}"
            )
        if earlier not in results:
            raise Rejected("result_missing")
        return results[earlier]
    if isinstance(value, dict):
        return {key: _with_results(member, results, index) for key, member in value.items()}
    if isinstance(value, list):
        return [_with_results(member, results, index) for member in value]
    return value


def _declared_type(command: Callable[..., object], parameter: inspect.Parameter) -> Any:
    """`Any`, so that the JSON value goes as it is, where the annotation does not say how to convert it."""
    if parameter.annotation is parameter.empty:
        return Any
    function = inspect.unwrap(command.func if isinstance(command, partial) else command)
    names = _COMMON_NAMES | getattr(function, "__globals__", {})
    try:
        holder = SimpleNamespace(__annotations__={"value": parameter.annotation})
        declared = typing.get_type_hints(holder, names)["value"]
        msgspec.inspect.type_info(declared)
    except (NameError, TypeError):
        return Any
    return declared


def _construct(declared: Any, value: object) -> object:
    """For the types that msgspec does not know: pydantic models, and plain value classes."""
    if isinstance(value, typing.get_origin(declared) or declared):
        return value
    if hasattr(declared, "model_validate"):
        return declared.model_validate(value)
    return declared(**value) if isinstance(value, dict) else declared(value)
