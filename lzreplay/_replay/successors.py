"""Tell the next state that `apply` returns from any other thing that it returns."""

import copy
import gc
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from lzreplay._encoding.wire.terms import CONTENTS
from lzreplay.errors import ReplayEncodingError

PARTS_OUTLINED = 200
WRAPPING_LEVELS = 4
PLAIN = frozenset({str, int, float, bool, bytes, type(None)})
COLLECTIONS = frozenset({list, tuple, dict, set, frozenset, deque})
CODE = type | ModuleType | FunctionType
NOT_OUTLINED = CODE | str | int | float | None

Attributes = Callable[[object], dict[str, object]]


def succeeded_in_version_1(result: object, subject: object) -> bool:
    return _is_frozen_record(subject) or _is_of_family(result, subject)


def _is_frozen_record(subject: object) -> bool:
    options = getattr(subject, "__dataclass_params__", None)
    return isinstance(subject, tuple) or getattr(options, "frozen", False)


class Succession:
    """Judges the objects with an `apply` method that one subject and its successors return.

    One that the subject keeps is its child. Any other is the next state, if the subject is frozen,
    has never changed, or has returned itself before. What is left may be a receipt, or a child that
    the subject has finished with, and goes in `let_go`.
    """

    def __init__(self, first: object, attributes: Attributes) -> None:
        self.has_begun = self.returned_itself = False
        self.let_go: set[type] = set()
        self._attributes, self._as_built = attributes, _outline(first)
        self._other_types: set[type] = set()
        # For each type found inside a result and not followed, whether the report should name it.
        self._wrapped_types: dict[type, bool] = {}

    def follows(self, result: object, subject: object) -> bool:
        if type(result) in self._other_types:
            return False
        if self._is_next_state(result, subject):
            self.has_begun = True
            return True
        self._other_types.add(type(result))
        return False

    def within(self, result: object, subject: object) -> tuple[object | None, list[type]]:
        """The next state that `result` wraps, if any, and the types in it that may be one and are left.

        A state is the only object of the subject's family in there, or else the first of a tuple.
        """
        found = _wrapped(result)
        if not found:
            return None, []
        others = [one for one in found if one is not subject]
        has_subject = len(others) < len(found)
        states = [one for one in others if _is_of_family(one, subject)]
        if not states and has_subject:
            return subject, []
        if not states and isinstance(result, tuple) and len(result) > 1 and len(others) == 1:
            states = [one for one in others if one is result[0]]
        if len(states) == 1 and self._is_wrapped_state(states[0], subject):
            self.has_begun = True
            return states[0], []
        for one in others:
            if type(one) not in self._wrapped_types:
                is_part = self._is_plain_value(one) or (not self.has_begun and _keeps(subject, one))
                self._wrapped_types[type(one)] = not is_part
        return None, [type(one) for one in others if self._wrapped_types[type(one)]]

    def _is_wrapped_state(self, state: object, subject: object) -> bool:
        if self.has_begun:
            return type(state) is type(subject) or not self._is_plain_value(state)
        if type(state) in self._wrapped_types or self._is_plain_value(state):
            return False
        if _is_frozen_record(subject) or self._refuses_change(subject):
            return True
        return not _keeps(subject, state) and self._is_as_built(subject)

    def _is_next_state(self, result: object, subject: object) -> bool:
        if succeeded_in_version_1(result, subject):
            return True
        if isinstance(result, type) or self._is_plain_value(result):
            return False
        if self.has_begun or self._refuses_change(subject):
            return True
        if _keeps(subject, result):
            return False
        if self.returned_itself or self._is_as_built(subject):
            return True
        self.let_go.add(type(result))
        return False

    def _is_as_built(self, subject: object) -> bool:
        before, now = self._as_built, _outline(subject)
        return bool(before) and list(map(id, before)) == list(map(id, now))

    def _is_plain_value(self, result: object) -> bool:
        """Whether it is a value with an unrelated `apply` method, such as a DataFrame."""
        with suppress(ReplayEncodingError):
            return self._attributes(result).get(CONTENTS) is result
        return False

    def _refuses_change(self, subject: object) -> bool:
        """Whether a copy of the subject is frozen, whichever library froze it."""
        if hasattr(subject, "__del__"):
            return False
        try:
            twin, (name, value) = copy.copy(subject), next(iter(self._attributes(subject).items()))
        except Exception:
            return False
        try:
            setattr(twin, name, value)
        except Exception:
            return True
        return False


def _is_of_family(result: object, subject: object) -> bool:
    return isinstance(result, tuple(base for base in type(subject).__mro__ if "apply" in vars(base)))


def _wrapped(result: Any) -> list[object]:
    """The objects with an `apply` method that lie least deeply inside `result`."""
    if type(result) in COLLECTIONS and len(result) > PARTS_OUTLINED:
        return []
    level = [result]
    for _ in range(WRAPPING_LEVELS):
        found, holders = {}, []
        for part in gc.get_referents(*level):
            if (cls := type(part)) in PLAIN:
                continue
            if cls in COLLECTIONS:
                if len(part) <= PARTS_OUTLINED:
                    holders.append(part)
            elif not issubclass(cls, NOT_OUTLINED):
                holders.append(part)
                if callable(getattr(cls, "apply", None)):
                    found[id(part)] = part
        if found or not holders:
            return list(found.values())
        level = holders[:PARTS_OUTLINED]
    return []


def _outline(subject: object) -> list[object]:
    """Every object that the subject refers to, however deeply, or nothing if there are many."""
    parts = [subject]
    for part in parts:
        if not issubclass(type(part), NOT_OUTLINED):
            # An instance refers to its attributes directly until its dict is first asked for.
            with suppress(AttributeError):
                object.__getattribute__(part, "__dict__")
            parts += gc.get_referents(part)
            if len(parts) > PARTS_OUTLINED:
                return []
    return parts


def _keeps(subject: object, result: object) -> bool:
    """Whether `result` is part of the subject's own state, and not of a class's or a module's."""
    seen, level = {id(subject)}, [subject]
    while level:
        parts: dict[int, Any] = {id(part): part for part in gc.get_referents(*level) if id(part) not in seen}
        if id(result) in parts:
            return True
        seen.update(parts)
        level = [part for part in parts.values() if not issubclass(type(part), CODE)]
    return False
