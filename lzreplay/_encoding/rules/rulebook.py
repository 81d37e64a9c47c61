"""Choose the rule for a class: the user's encoder, then a known type, then its attributes."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from operator import attrgetter
from types import MappingProxyType, MethodType
from typing import Any, NamedTuple

from lzreplay._encoding.rules import (
    arrays,
    dataframes,
    django_models,
    handles,
    libraries,
    signals,
    standard,
    times,
)
from lzreplay._encoding.rules import cached_properties as cached
from lzreplay._encoding.rules import cached_properties_v1 as cached_in_version_1
from lzreplay._encoding.rules import sqlalchemy_models as mapped
from lzreplay._encoding.rules.objects import Caching, ObjectLayout, Storage, cache_slots, hides_state
from lzreplay._encoding.rules.registry import (
    CLASSES_CACHED,
    DEPENDENT_CACHES,
    ENCODERS,
    ClassCache,
    name_of,
    private_prefix,
)
from lzreplay._encoding.rules.related_rows import is_reading_rows
from lzreplay._encoding.wire.terms import (
    CONTENTS,
    MACHINERY,
    Change,
    Fields,
    Form,
    Items,
    Name,
    Pairs,
    Refusal,
    Role,
    Rule,
    StandIn,
    class_name,
    refuse,
)
from lzreplay.errors import ReplayWorkerError

KNOWN = {1: standard.RULES | times.RULES | arrays.RULES | libraries.RULES}
KNOWN[2] = KNOWN[1] | standard.SINCE_2 | arrays.SINCE_2 | dataframes.RULES | libraries.SINCE_2
KNOWN[2] |= django_models.RULES | signals.RULES | handles.RULES
MSGSPEC_HASH = "__msgspec_cached_hash__"
HIDDEN = refuse("it keeps state in native code, where it cannot be read")
SENTINEL = refuse("nothing but its address tells it from another")


class ClassPlan(NamedTuple):
    describe: Callable[[Any], Any]
    change: Change
    layout: ObjectLayout | None = None
    # None where the description reads anything but the instance's dict, slots and base.
    storage: Storage | None = None
    # Set where an instance with no judged attribute is this name, its dict and its slots, and no more.
    plain_name: str | None = None
    # Set for a value that is made of attributes.
    attributes: Callable[[Any], dict[str, Any]] | None = None
    role: Role | None = None


def _custom_plan(cls: type, encoder: Callable[[Any], object], usual: ClassPlan) -> ClassPlan:
    name = name_of(cls)

    def describe(value: object) -> Form:
        try:
            state = encoder(value)
        except ReplayWorkerError as error:
            raise Refusal(value, "its registered encoder is missing here", f"The cause: {error}.") from error
        except Exception as error:
            # The exception's message may quote the value, which may be private.
            reason = f"its registered encoder raised {type(error).__name__}"
            raise Refusal(value, reason, "Fix the function given to register_encoder.") from error
        # An encoder may return a tidied value of the same class, such as a rounded Decimal.
        return Form(("custom", name, usual.describe(state) if type(state) is cls else state))

    return ClassPlan(describe, Change.ANYHOW)


def _caching_in_version_1(cls: type) -> Caching:
    tests = cached_in_version_1.cached_properties(cls)
    is_state = {name: test for name, test in tests.items() if test}
    return Caching(
        frozenset((tests.keys() - is_state.keys()).union(cache_slots(cls))),
        frozenset(is_state),
        lambda _, state, names: [name for name in names if not is_state[name](state[name])],
    )


def _object_plan(
    cls: type, base: type, layout: ObjectLayout, read: Callable[[Any], dict[str, Any]] | None
) -> ClassPlan:
    name, order = name_of(cls), Items(layout.field_order)
    prefixes = {private_prefix(owner.__name__): private_prefix(name_of(owner)) for owner in cls.__mro__}
    private = tuple(prefixes)

    def rename(attribute: Any) -> Any:
        if not isinstance(attribute, str):
            return attribute
        if not attribute.startswith(private):
            # setattr keeps a name that is of a subclass of str, though nothing can tell.
            return str.__str__(attribute)
        prefix = next(filter(attribute.startswith, private))
        return Name(prefixes[prefix] + attribute.removeprefix(prefix))

    def describe(value: object) -> Any:
        state = (read or layout.attributes)(value)
        if base is cls and len(state) == 1:
            return state[CONTENTS]
        fields = Fields(zip(map(rename, state), state.values(), strict=True))
        return Form(("namedtuple", name, fields, order) if order else ("object", name, fields))

    if read:
        return ClassPlan(describe, Change.ANYHOW, attributes=read)
    renamed = any(new != old for new, old in prefixes.items())
    plain_name = str(name) if base is object and not renamed else None
    return ClassPlan(describe, Change.ANYHOW, layout, layout.storage, plain_name, layout.attributes)


class Rulebook:
    """The rules of one version of the digest scheme.

    An older fingerprint is verified under the rules that recorded it, so those never change.
    """

    def __init__(self, version: int) -> None:
        self.version = version
        self.plans = ClassCache(self._plan)
        self._layouts = ClassCache(self._layout)
        self._resources = ClassCache(
            lambda cls: (
                self._base_and_rule(cls)[1]
                in (standard.RESOURCE, standard.LOGGER_ADAPTER, MACHINERY, handles.HANDLE)
            )
        )
        identities = ClassCache(self._has_identity)
        self.has_identity = identities.__getitem__
        # Classes that are known to be no machinery, since each checkpoint asks about each attribute.
        self.ordinary: set[type] = set()
        DEPENDENT_CACHES.extend([self.plans, self._layouts, identities, self.ordinary])

    def is_machinery(self, value: object) -> bool:
        if self.plans[type(value)].role == "machinery":
            return True
        if len(self.ordinary) >= CLASSES_CACHED:
            self.ordinary.clear()
        self.ordinary.add(type(value))
        return False

    def _has_identity(self, cls: type) -> bool:
        """Whether later code could tell one instance that is held twice from two that are equal."""
        if cls in (Form, Items, Fields, Pairs, MethodType, MappingProxyType):
            return False
        if issubclass(cls, tuple) and not cls.__dictoffset__:
            return False
        plan = self.plans[cls]
        return cls is StandIn or not (plan.role or plan.change in (Change.NEVER, Change.PARTS))

    def describe(self, value: object) -> Any:
        """One step towards plain data: a `Form`, or another value to encode in this one's place."""
        try:
            return self.plans[type(value)].describe(value)
        except (Refusal, RecursionError, MemoryError):
            raise
        except Exception as error:
            raise Refusal(value, f"reading it raised {class_name(type(error))}") from error

    def attributes(self, instance: object) -> dict[str, object]:
        """All of an object's state by label. A value that is not made of attributes is one cell."""
        read = self.plans[type(instance)].attributes
        try:
            if read:
                return read(instance)
            shape = self.describe(instance)
        except Refusal as refusal:
            raise refusal.explained() from refusal.__cause__
        state = shape[2] if type(shape) is Form and shape[0] in ("object", "custom") else None
        if isinstance(state, dict) and all(type(label) is str for label in state):
            return dict(state)
        return {CONTENTS: instance}

    def _known(self, cls: type) -> Rule | None:
        # Classes move between a package's private modules from one version to the next.
        package, known = str(cls.__module__).partition(".")[0].lstrip("_"), KNOWN[self.version]
        return known.get(f"{package}.{cls.__name__}") or known.get(f"{cls.__module__}.{cls.__name__}")

    def _base_and_rule(self, cls: type) -> tuple[type, Rule | None]:
        # An IntEnum is an int before it is an Enum.
        ancestors = (Enum,) if issubclass(cls, Enum) else cls.__mro__
        return next(((owner, rule) for owner in ancestors if (rule := self._known(owner))), (object, None))

    def _plan(self, cls: type) -> ClassPlan:
        if cls is StandIn:
            return ClassPlan(attrgetter("shown"), Change.PARTS)
        for owner in (cls,) if self._known(cls) else cls.__mro__:
            if encoder := ENCODERS.get(owner):
                return _custom_plan(cls, encoder, self._default_plan(cls))
        return self._default_plan(cls)

    def _default_plan(self, cls: type) -> ClassPlan:
        base, rule = self._base_and_rule(cls)
        # Even an instance of the known class itself may have been given attributes, as an exception can.
        open_to_attributes = cls.__dictoffset__ and rule and rule.change is Change.ANYHOW
        if rule and (rule.whole or (base is cls and not open_to_attributes)):
            return ClassPlan(rule.describe, rule.change, role=rule.role)
        if cls is object:
            return ClassPlan(SENTINEL.describe, Change.ANYHOW, role="sentinel")
        if hides_state(cls, base):
            return ClassPlan(
                (standard.READ_ONCE if hasattr(cls, "__next__") else HIDDEN).describe, Change.ANYHOW
            )
        if self.version > 1 and mapped.is_mapped(cls):
            return self._row_plan(cls, base, mapped.read_mapped, mapped.relationships)
        if self.version > 1 and django_models.is_model(cls):
            read_row = partial(django_models.read_model, digest=cached.digest_if_any)
            return self._row_plan(cls, base, read_row, django_models.relations)
        if self.version > 1 and (names := signals.declared_nodes(cls)):
            read = partial(signals.with_nodes, names=names, stored=self._stored_attributes)
            return _object_plan(cls, base, self._layouts[cls], read)
        return _object_plan(cls, base, self._layout(cls), None)

    def _row_plan(
        self, cls: type, base: type, read_row: Callable[..., Any], relations: Callable[[type], Any]
    ) -> ClassPlan:
        """`read_row` gives the row's attributes, or a stand-in that its related rows share."""
        read = partial(read_row, stored=self._stored_attributes)
        as_object = _object_plan(cls, base, self._layouts[cls], dict).describe

        def describe(row: object) -> Any:
            if not is_reading_rows() and relations(cls):
                # The compiled core then gives way to the definition, which reads each row once.
                raise Refusal(row, "its related rows are read only as part of a whole value")
            return found if type(found := read(row)) is StandIn else as_object(found)

        def attributes(row: object) -> dict[str, Any]:
            return dict(found.shown[2] if type(found := read(row)) is StandIn else found)

        return ClassPlan(describe, Change.ANYHOW, attributes=attributes)

    def _layout(self, cls: type) -> ObjectLayout:
        if self.version == 1:
            return ObjectLayout(cls, *self._base_and_rule(cls), _caching_in_version_1(cls))
        caching = Caching(
            frozenset({MSGSPEC_HASH}),
            frozenset(cached.cached_property_names(cls).union(cache_slots(cls))),
            cached.CacheJudge(self._resources.__getitem__).names_to_leave_out,
        )
        return ObjectLayout(cls, *self._base_and_rule(cls), caching)

    def _stored_attributes(self, instance: object) -> dict[str, Any]:
        return self._layouts[type(instance)].attributes(instance)


VERSION = 2
RULEBOOKS = {version: Rulebook(version) for version in (1, VERSION)}
CURRENT = RULEBOOKS[VERSION]
attributes = CURRENT.attributes
