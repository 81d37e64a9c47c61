"""Rules for other libraries, which are only touched once one of their values has turned up.

Models of pydantic, attrs and msgspec need none: they are objects with attributes.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from blake3 import blake3

from lzreplay._encoding.rules import standard, times
from lzreplay._encoding.rules.objects import add_attribute
from lzreplay._encoding.rules.registry import name_of
from lzreplay._encoding.wire import messagepack as frames
from lzreplay._encoding.wire.terms import (
    MACHINERY,
    Change,
    Fields,
    Form,
    Items,
    Rule,
    ordered,
    record,
    refuse,
    unordered,
)


def _secret(version: int, secret: Any) -> Form:
    from lzreplay._encoding.rules.definition import write
    from lzreplay._encoding.rules.rulebook import RULEBOOKS

    encoded = write(secret.get_secret_value(), frames, rules=RULEBOOKS[version])
    # --values stores canonical bytes, so they must not hold the secret itself.
    return Form(("secret", blake3(encoded).digest()))


def _secrets(version: int) -> dict[str, Rule]:
    rule = Rule(partial(_secret, version), owns=frozenset({"_secret_value"}))
    return dict.fromkeys(["pydantic.Secret", "pydantic.SecretBytes", "pydantic.SecretStr"], rule)


def _message(message: Any) -> Form:
    # Its own serialization is not canonical, even when asked to be deterministic.
    state = Fields(
        (field.full_name if field.is_extension else field.name, value)
        for field, value in message.ListFields()
    )
    if unknown := _unknown_fields(import_module("google.protobuf.unknown_fields").UnknownFieldSet(message)):
        state["<unknown fields>"] = unknown
    return Form(("object", name_of(type(message)), state))


def _unknown_fields(fields: Any) -> list[Any]:
    return [
        [
            field.field_number,
            field.data if isinstance(field.data, int | bytes) else _unknown_fields(field.data),
        ]
        for field in fields
    ]


def _collection(name: str, items: Callable[[Any], object], *owns: str, owns_initial: bool = False) -> Rule:
    """A container whose inner layout depends on its history."""
    return Rule(
        lambda value: record(name, items=items(value)), owns=frozenset(owns), owns_initial=owns_initial
    )


def _sorted(name: str, items: Callable[[Any], object]) -> Rule:
    keyed = "_key", "_keys", "bisect_key", "bisect_key_left", "bisect_key_right", "irange_key"
    return _collection(name, items, *keyed, owns_initial=True)


def _entries(mapping: Any) -> dict[Any, Any]:
    return dict(mapping.items())


def _url(url: Any) -> Form:
    # A URL is shown in reports, and may hold passwords.
    text = str(url)
    hidden = [Form(("secret", blake3(password.encode()).digest())) for password in PASSWORD.findall(text)]
    return (
        record("Url", text=PASSWORD.sub("***", text), passwords=hidden)
        if hidden
        else record("Url", text=text)
    )


def _duration(value: Any) -> Form:
    length = times.RULES["datetime.timedelta"].describe(value)
    return record("Duration", length=length, months=value.months, years=value.years)


PASSWORD = re.compile(r"(?<=:)[^:/?#@]+(?=@)")
URL = Rule(_url, Change.NEVER, whole=True)
REPEATED, MAP = Rule(Items, whole=True), Rule(_entries, whole=True)
VECTOR = _collection("pvector", Items)

RULES = {
    "asyncpg.UUID": standard.RULES["uuid.UUID"],
    "google.protobuf.message.Message": Rule(_message, whole=True),
    "google._upb._message.Message": Rule(_message, whole=True),
    "google.MessageMap": MAP,
    "google.MessageMapContainer": MAP,
    "google.RepeatedCompositeContainer": REPEATED,
    "google.RepeatedCompositeFieldContainer": REPEATED,
    "google.RepeatedScalarContainer": REPEATED,
    "google.RepeatedScalarFieldContainer": REPEATED,
    "google.ScalarMap": MAP,
    "google.ScalarMapContainer": MAP,
    "frozendict.frozendict": Rule(_entries),
    "immutables.Map": _collection("Map", _entries),
    "msgspec.Raw": Rule(lambda raw: record("Raw", value=bytes(raw))),
    "msgspec.UnsetType": Rule(lambda _: Form(("constant", "UNSET")), Change.NEVER, whole=True),
    "pendulum.Duration": Rule(_duration, Change.NEVER),
    "pendulum.Interval": standard.fields("Interval", "start", "end", change=Change.NEVER),
    **_secrets(1),
    "pydantic._BaseMultiHostUrl": URL,
    "pydantic._BaseUrl": URL,
    "pydantic_core.MultiHostUrl": URL,
    "pydantic_core.Url": URL,
    "pvectorc.PVector": VECTOR,
    "pyrsistent.PBag": _collection("pbag", unordered),
    "pyrsistent.PDeque": Rule(lambda value: record("pdeque", items=Items(value), maxlen=value.maxlen)),
    "pyrsistent.PList": _collection("plist", Items),
    "pyrsistent.PMap": _collection("pmap", _entries),
    "pyrsistent.PSet": _collection("pset", unordered),
    "pyrsistent.PythonPVector": VECTOR,
    "sortedcontainers.SortedDict": _sorted("SortedDict", lambda value: ordered(value.items())),
    "sortedcontainers.SortedKeyList": _sorted("SortedList", Items),
    "sortedcontainers.SortedList": _sorted("SortedList", Items),
    "sortedcontainers.SortedSet": _sorted("SortedSet", Items),
    "yarl.URL": URL,
}


def _message_unpacked(message: Any) -> Form:
    """The bytes in an `Any` have the entries of maps in no set order, so they are read as a message."""
    form = _message(message)
    if message.DESCRIPTOR.full_name == "google.protobuf.Any" and message.value:
        with suppress(KeyError, import_module("google.protobuf.message").DecodeError):
            descriptor = message.DESCRIPTOR.file.pool.FindMessageTypeByName(
                message.type_url.rpartition("/")[2]
            )
            packed_type = import_module("google.protobuf.message_factory").GetMessageClass(descriptor)
            form[2]["value"] = packed_type.FromString(message.value)
    return form


def _recurrence_set(rules: Any) -> Form:
    # Iterating sorts the dates in place.
    dates = {"rdate": unordered(rules._rdate), "exdate": unordered(rules._exdate)}
    return record("rruleset", rrule=rules._rrule, exrule=rules._exrule, **dates)


def _by_column(names: Iterable[str], values: Iterable[Any]) -> Fields:
    """A join can give two columns one name."""
    columns = Fields()
    for name, value in zip(names, values, strict=True):
        add_attribute(columns, str(name), value)
    return columns


def _row(row: Any) -> Any:
    if len(row._fields) != len(row):
        return tuple(row)
    columns = _by_column(row._fields, row)
    return Form(("namedtuple", "Row", columns, Items(columns)))


RECURRENCE_CACHES = frozenset({"_cache", "_cache_complete", "_cache_gen", "_cache_lock", "_len"})
SINCE_2 = {
    "dateutil.rrulebase": Rule(lambda _: None, owns=RECURRENCE_CACHES),
    "dateutil.rruleset": Rule(
        _recurrence_set, owns=RECURRENCE_CACHES | {"_exdate", "_exrule", "_rdate", "_rrule"}
    ),
    "sqlalchemy.Query": refuse("it is a query that has not been run", "Call .all() on it."),
    "google.protobuf.message.Message": Rule(_message_unpacked, whole=True),
    "google._upb._message.Message": Rule(_message_unpacked, whole=True),
    "loguru.Logger": MACHINERY,
    # It caches its hash and its sorting key.
    "packaging.Version": Rule(lambda version: record("Version", text=str(version)), whole=True),
    **_secrets(2),
    "sqlalchemy.Connection": standard.RESOURCE,
    "sqlalchemy.Engine": standard.RESOURCE,
    "sqlalchemy.FilterResult": standard.READ_ONCE,
    "sqlalchemy.Result": standard.READ_ONCE,
    "sqlalchemy.Row": Rule(_row, whole=True),
    "sqlalchemy.RowMapping": Rule(lambda row: dict(_by_column(row.keys(), row.values())), whole=True),
    "sqlalchemy.Session": standard.RESOURCE,
    "sqlalchemy.scoped_session": standard.RESOURCE,
    "sqlalchemy.sessionmaker": standard.RESOURCE,
    # A column's value is one of these once it is loaded or assigned.
    "sqlalchemy.MutableDict": Rule(_entries, whole=True),
    "sqlalchemy.MutableList": Rule(Items, whole=True),
    "sqlalchemy.MutableSet": Rule(set, whole=True),
    "structlog.BoundLoggerBase": MACHINERY,
    "structlog.BoundLoggerLazyProxy": MACHINERY,
}
