"""Choose the rule for a class: the user's encoder, then a known type, then its attributes."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from lzreplay.encoding import arrays, libraries, standard, times
from lzreplay.encoding.forms import (
    CONTENTS,
    LEAVE_OUT,
    Change,
    Fields,
    Form,
    Items,
    Name,
    Refusal,
    Rule,
    class_name,
    refuse,
)
from lzreplay.encoding.objects import Layout, hides_state
from lzreplay.encoding.registry import DEPENDENT_CACHES, ENCODERS, ClassCache, name_of, private_prefix

KNOWN = standard.RULES | times.RULES | arrays.RULES | libraries.RULES
HIDDEN = refuse("it keeps state in native code, where it cannot be read")
SENTINEL = refuse(
    "nothing but its address tells it from another", f"{LEAVE_OUT}, or use None or an Enum member."
)


class Plan(NamedTuple):
    describe: Callable[[Any], Any]
    change: Change
    layout: Layout | None = None
    # Set for the commonest kind of object, which is this name and its `__dict__` and no more.
    simple_name: str | None = None


def _known(cls: type) -> Rule | None:
    # Classes move between a package's private modules from one version to the next.
    package = str(cls.__module__).partition(".")[0].lstrip("_")
    return KNOWN.get(f"{package}.{cls.__name__}") or KNOWN.get(f"{cls.__module__}.{cls.__name__}")


def _plan(cls: type) -> Plan:
    for owner in (cls,) if _known(cls) else cls.__mro__:
        if encoder := ENCODERS.get(owner):
            return _custom_plan(cls, encoder)
    return _default_plan(cls)


def _custom_plan(cls: type, encoder: Callable[[Any], object]) -> Plan:
    name, usual = name_of(cls), _default_plan(cls)

    def describe(value: object) -> Form:
        try:
            state = encoder(value)
        except Exception as error:
            reason = f"its registered encoder raised {type(error).__name__}: {error}"
            raise Refusal(value, reason, "Fix the function given to register_encoder.") from error
        # An encoder may return a tidied value of the same class, such as a rounded Decimal.
        return Form(("custom", name, usual.describe(state) if type(state) is cls else state))

    return Plan(describe, Change.ANYHOW)


def _default_plan(cls: type) -> Plan:
    # An IntEnum is an int before it is an Enum.
    ancestors = (Enum,) if issubclass(cls, Enum) else cls.__mro__
    base, rule = next(((owner, rule) for owner in ancestors if (rule := _known(owner))), (object, None))
    # Even an instance of the known class itself may have been given attributes, as an exception can.
    open_to_attributes = cls.__dictoffset__ and rule and rule.change is Change.ANYHOW
    if rule and (rule.whole or (base is cls and not open_to_attributes)):
        return Plan(rule.describe, rule.change)
    if cls is object:
        return Plan(SENTINEL.describe, Change.ANYHOW)
    if hides_state(cls, base):
        return Plan((standard.READ_ONCE if hasattr(cls, "__next__") else HIDDEN).describe, Change.ANYHOW)
    return _object_plan(cls, base, Layout(cls, base, rule))


def _object_plan(cls: type, base: type, layout: Layout) -> Plan:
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
        state = layout.attributes(value)
        if base is cls and len(state) == 1:
            return state[CONTENTS]
        fields = Fields(zip(map(rename, state), state.values(), strict=True))
        return Form(("namedtuple", name, fields, order) if order else ("object", name, fields))

    renamed = any(new != old for new, old in prefixes.items())
    return Plan(describe, layout.change, layout, str(name) if layout.only_dict and not renamed else None)


class Rulebook:
    """The rules of one version of the digest scheme.

    An older fingerprint is verified under the rules that recorded it, so those never change.
    """

    def __init__(self, version: int) -> None:
        self.version = version
        self.plans = ClassCache(_plan)
        DEPENDENT_CACHES.append(self.plans)

    def describe(self, value: object) -> Any:
        """One step towards plain data: a `Form`, or another value to encode in this one's place."""
        try:
            return self.plans[type(value)].describe(value)
        except (Refusal, RecursionError, MemoryError):
            raise
        except Exception as error:
            raise Refusal(value, f"reading it raised {class_name(type(error))}: {error}") from error

    def attributes(self, instance: object) -> dict[str, object]:
        """All of an object's state by label. A value that is not made of attributes is one cell."""
        layout = self.plans[type(instance)].layout
        try:
            if layout:
                return layout.attributes(instance)
            shape = self.describe(instance)
        except Refusal as refusal:
            raise refusal.explained() from refusal.__cause__
        state = shape[2] if type(shape) is Form and shape[0] in ("object", "custom") else None
        if isinstance(state, dict) and all(type(label) is str for label in state):
            return dict(state)
        return {CONTENTS: instance}


VERSION = 2
RULEBOOKS = {version: Rulebook(version) for version in (1, VERSION)}
CURRENT = RULEBOOKS[VERSION]
attributes = CURRENT.attributes
