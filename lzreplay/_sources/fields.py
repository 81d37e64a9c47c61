"""Find one field in a record, and read it as a name or a stream id."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any
from uuid import UUID

from lzreplay._sources.json_values import DECODERS, parse_text
from lzreplay._sources.records import BadRecord

ABSENT: Any = object()

SURROGATE = re.compile("[\ud800-\udfff]")


def find(record: dict[Any, Any], path: str, decoder: json.JSONDecoder = DECODERS["float"]) -> Any:
    """A key with dots in it comes before a path of keys. A path may lead into JSON held as text."""
    if (value := record.get(path, ABSENT)) is not ABSENT or not record or "." not in path:
        return value
    for dot in re.finditer(r"\.", path):
        members = _members(record, path[: dot.start()], decoder)
        if (value := find(members, path[dot.end() :], decoder)) is not ABSENT:
            break
    return value


def field_paths(record: dict[Any, Any], branches: Collection[str], prefix: str = "") -> Iterator[str]:
    """The record's keys, with the paths of their members in place of those that are `branches`."""
    for key in record:
        if (path := f"{prefix}{key}") in branches and (members := _members(record, key, DECODERS["float"])):
            yield from field_paths(members, branches, f"{path}.")
        else:
            yield path


def lists_of_objects(record: dict[Any, Any]) -> list[str]:
    """Their paths, at any depth."""
    paths = []
    for key, value in record.items():
        if type(value) is dict:
            paths += [f"{key}.{path}" for path in lists_of_objects(value)]
        elif type(value) is list and value and type(value[0]) is dict:
            paths.append(key)
    return paths


def _members(record: dict[Any, Any], key: str, decoder: json.JSONDecoder) -> dict[Any, Any]:
    value = record.get(key)
    if type(value) in (str, bytes):
        with suppress(json.JSONDecodeError, UnicodeDecodeError):
            value = parse_text(value, decoder)
    if key == "headers" and type(value) is list:
        return _headers(value)
    return value if type(value) is dict else {}


def _headers(headers: list[Any]) -> dict[Any, Any]:
    """Kafka's headers, as names and values in turn or as objects. As in its clients, the last one counts."""
    if all(type(header) is dict for header in headers):
        pairs = [(header.get("key"), header.get("value")) for header in headers]
    else:
        pairs = list(zip(headers[::2], headers[1::2], strict=False))
    return {name: value for name, value in pairs if type(name) is str}


def as_text(value: Any, what: str, field: str) -> str:
    text = (
        str(value) if type(value) in (int, UUID, Decimal) else value.hex() if type(value) is bytes else value
    )
    if type(text) is not str or not text or (not text.isascii() and SURROGATE.search(text)):
        raise BadRecord(
            f"the {what} in {field!r} is {kind_of(value)}, and must be non-empty text. "
            f"If another field holds it, name that with --{what}-field."
        )
    return text


def kind_of(value: object) -> str:
    """What an error says in place of a value, which may be private."""
    if value is None:
        return "null"
    if isinstance(value, str):
        return "text with a lone surrogate" if SURROGATE.search(value) else "text" if value else "empty text"
    if isinstance(value, bool):
        return "a boolean"
    if isinstance(value, int | float | Decimal):
        return "a number"
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return f"of the type {type(value).__name__}"


def show(key: object) -> str:
    """For what reports show anyway: the name of a field, a seq, a stream's id or a format's version."""
    return kind_of(key) if key is None or isinstance(key, dict | list) else repr(key)[:60]
