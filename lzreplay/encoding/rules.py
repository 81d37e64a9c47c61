"""Choose the rule for a class: the user's encoder, then a known type, then its attributes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from lzreplay.encoding import libraries, standard, times
from lzreplay.encoding.forms import (
    CONTENTS,
    LEAVE_OUT,
    Change,
    Fields,
    Form,
    Refusal,
    Rule,
    class_name,
    refuse,
)
from lzreplay.encoding.objects import Layout, hides_state
from lzreplay.encoding.registry import DEPENDENT_CACHES, ENCODERS, ClassCache, name_of

KNOWN = standard.RULES | times.RULES | libraries.RULES
HIDDEN = refuse("it keeps state in native code, where it cannot be read")
SENTINEL = refuse(
    "nothing but its address tells it from another", f"{LEAVE_OUT}, or use None or an Enum member."
)


class Plan(NamedTuple):
    describe: Callable[[Any], Any]
    change: Change
    layout: Layout | None = None


def _known(cls: type) -> Rule | None:
    # Classes move between a package's private modules from one version to the next.
    package = str(cls.__module__).partition(".")[0].lstrip("_")
    return KNOWN.get(f"{package}.{cls.__name__}")


def _plan(cls: type) -> Plan:
    for owner in (cls,) if _known(cls) else cls.__mro__:
        if encoder := ENCODERS.get(owner):
            return _custom_plan(cls, encoder)
    return _default_plan(cls)


def _custom_plan(cls: type, encoder: Callable[[Any], object]) -> Plan:
    name = name_of(cls)

    def describe(value: object) -> Form:
        try:
            state = encoder(value)
        except Exception as error:
            reason = f"its registered encoder raised {type(error).__name__}: {error}"
            raise Refusal(value, reason, "Fix the function given to register_encoder.") from error
        # An encoder may return a tidied value of the same class, such as a rounded Decimal.
        return Form(("custom", name, _default_plan(cls).describe(state) if type(state) is cls else state))

    return Plan(describe, Change.ANYHOW)


def _default_plan(cls: type) -> Plan:
    known = [(owner, rule) for owner in cls.__mro__ if (rule := _known(owner))]
    base, rule = known[0] if known else (object, None)
    if rule and base is cls and (rule.whole or rule.change is Change.NEVER or not cls.__dictoffset__):
        return Plan(rule.describe, rule.change)
    if base is not cls and (whole := next((rule for _, rule in known if rule.whole), None)):
        # A file or queue of a known kind is not judged by the more general class behind it.
        if whole is rule or whole is not standard.RESOURCE:
            return Plan(whole.describe, whole.change)
    if cls is object:
        return Plan(SENTINEL.describe, Change.ANYHOW)
    if hides_state(cls, base):
        return Plan((standard.READ_ONCE if hasattr(cls, "__next__") else HIDDEN).describe, Change.ANYHOW)
    return _object_plan(cls, base, Layout(cls, base, rule))


def _object_plan(cls: type, base: type, layout: Layout) -> Plan:
    name = name_of(cls)
    order = list(getattr(cls, "_fields", ())) if base is tuple else []

    def describe(value: object) -> Any:
        state = Fields(layout.attributes(value))
        if order:
            return Form(("namedtuple", name, state, order))
        if base is cls and len(state) == 1 and not isinstance(value, BaseException):
            return state[CONTENTS]
        return Form(("object", name, state))

    return Plan(describe, layout.change, layout)


PLANS = ClassCache(_plan)
DEPENDENT_CACHES.append(PLANS)


def describe(value: object) -> Any:
    """One step towards plain data: a `Form`, or another value to encode in this one's place."""
    try:
        return PLANS[type(value)].describe(value)
    except (Refusal, RecursionError, MemoryError):
        raise
    except Exception as error:
        raise Refusal(value, f"reading it raised {class_name(type(error))}: {error}") from error
