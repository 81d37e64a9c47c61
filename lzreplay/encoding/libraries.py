"""Rules for other libraries, which are only touched once one of their values has turned up.

Models of pydantic, attrs and msgspec need none: they are objects with attributes.
"""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

from blake3 import blake3

from lzreplay.encoding import standard, times
from lzreplay.encoding.forms import Change, Fields, Form, Items, Rule, ordered, record, unordered
from lzreplay.encoding.registry import name_of


def _secret(secret: Any) -> Form:
    from lzreplay.encoding.definition import defined_bytes

    # --values stores canonical bytes, so they must not hold the secret itself.
    return Form(("secret", blake3(defined_bytes(secret.get_secret_value())).digest()))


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
SECRET = Rule(_secret, owns=frozenset({"_secret_value"}))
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
    "pydantic.Secret": SECRET,
    "pydantic.SecretBytes": SECRET,
    "pydantic.SecretStr": SECRET,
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
