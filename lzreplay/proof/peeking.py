"""Look at an object's attributes without running any of its code, which could change the replay."""

import functools
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any


def stored_attributes(instance: object) -> dict[str, Any]:
    """What its `__dict__` and its slots hold."""
    stored: dict[str, Any] = {}
    kind: Any = type(instance)
    if kind.__dictoffset__:
        with suppress(AttributeError):
            stored.update(object.__getattribute__(instance, "__dict__"))
    for name, slot in _slots(kind):
        with suppress(AttributeError):
            stored[name] = slot.__get__(instance)
    return stored


@functools.lru_cache(256)
def _slots(cls: Any) -> list[tuple[str, Any]]:
    entries = (entry for owner in cls.__mro__ if "__slots__" in vars(owner) for entry in vars(owner).items())
    return [(name, slot) for name, slot in entries if type(slot) is MemberDescriptorType]
