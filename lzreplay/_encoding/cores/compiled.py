"""The compiled core, and what it is told about each class."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from datetime import date, datetime, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING
from uuid import UUID

from blake3 import blake3

from lzreplay._encoding import _native
from lzreplay._encoding._native import Route
from lzreplay._encoding.cores.python import RULES_TOKEN, PlainCore, labelled
from lzreplay._encoding.rules import standard, times
from lzreplay._encoding.rules.objects import ATTRIBUTE_STORES, Storage
from lzreplay._encoding.rules.registry import DEPENDENT_CACHES, ClassCache, old_name
from lzreplay._encoding.rules.rulebook import RULEBOOKS, ClassPlan, Rulebook
from lzreplay._encoding.rules.standpoint import THE_SUBJECT, Standpoint, View
from lzreplay._encoding.wire.terms import Change, Fields, Form, Items, Name, Pairs, Refusal

if TYPE_CHECKING:
    from lzreplay._encoding._native import Contents, Kind

TERMS: "dict[type, Kind]" = {
    Form: "form",
    Items: "items",
    Fields: "fields",
    Pairs: "pairs",
    Name: "name",
}
# The rules that have a twin in C. It serves only while the class's plan is still that very rule.
TWINS: "dict[type, Kind]" = {
    tuple: "tuple",
    set: "set",
    frozenset: "frozenset",
    defaultdict: "dict",
    date: "date",
    datetime: "datetime",
    Decimal: "decimal",
    UUID: "uuid",
}
TWINNED_RULES = standard.RULES | times.RULES


class CompiledCore:
    def __init__(self, old_names: Mapping[str, str], rules: Rulebook, standpoint: Standpoint) -> None:
        self._standpoint = standpoint
        plain = PlainCore(old_names, rules, standpoint)
        self._writer = writer = _native.Writer(
            routes=ROUTES[rules],
            describe=rules.describe,
            rename=partial(old_name, old_names=old_names) if old_names else None,
            define=plain.write,
            describe_here=standpoint.describe,
            the_subject=THE_SUBJECT,
            gives_up=(Refusal, RecursionError),
            new_hasher=blake3,
        )
        plain.write_tree = lambda tree, summarize: (writer.summarize if summarize else writer.encode)(tree)
        self.encode, self.summarize = writer.encode, writer.summarize
        self.encode_records = writer.encode_records

    def look_from(self, view: View, /) -> None:
        self._standpoint.view = view
        self._writer.look_from(view)

    def tracker(self, key: bytes) -> _native.Tracker:
        return _native.Tracker(self._writer, blake3(key=key), labelled, RULES_TOKEN)


def _route(rules: Rulebook, cls: type) -> Route:
    if cls in TERMS:
        return Route(TERMS[cls])
    plan = rules.plans[cls]
    if plan.role:
        return Route("machinery" if plan.role == "database" else plan.role)
    if twin := _twin(cls, plan, rules):
        return Route(twin)
    if plan.storage:
        return _object_route(plan.storage, plan.plain_name, rules)
    if plan.layout is None and plan.change in (Change.NEVER, Change.PARTS):
        kind: Kind = "immutable" if plan.change is Change.NEVER else "fixed_parts"
        return Route(kind, constant=issubclass(cls, (Enum, tzinfo, type)))
    if cls is deque and plan.change is Change.MEMBERS:
        return Route("object", contents="referents")
    return Route("opaque")


def _twin(cls: type, plan: ClassPlan, rules: Rulebook) -> "Kind | None":
    if cls not in TWINS or plan.describe is not TWINNED_RULES[f"{cls.__module__}.{cls.__name__}"].describe:
        return None
    # The twin of a datetime's rule writes the zone UTC too.
    if cls is datetime and rules.plans[timezone].change is not Change.NEVER:
        return None
    return TWINS[cls]


def _object_route(storage: Storage, plain_name: str | None, rules: Rulebook) -> Route:
    contents = _contents(storage.base, rules)
    if contents is None:
        return Route("opaque")
    return Route(
        "object",
        plain_name=plain_name and str(plain_name),
        has_dict=storage.has_dict,
        slots=tuple((name, slot, name in ATTRIBUTE_STORES) for name, slot in storage.slots.items()),
        special=dict.fromkeys(storage.skipped, False) | dict.fromkeys(storage.judged, True),
        contents=contents,
    )


def _contents(base: type, rules: Rulebook) -> "Contents | None":
    """How to notice a change in what an instance holds by being a `base`, if there is a way."""
    if base is object or rules.plans[base].change in (Change.NEVER, Change.PARTS):
        return "fixed"
    if base is OrderedDict:
        return "referents"
    if rules.plans[base].change is not Change.MEMBERS:
        return None
    if base in (dict, defaultdict):
        return "dict"
    return "referents" if base in (list, set, deque) else None


ROUTES = {rules: ClassCache(partial(_route, rules)) for rules in RULEBOOKS.values()}
DEPENDENT_CACHES.extend(ROUTES.values())
