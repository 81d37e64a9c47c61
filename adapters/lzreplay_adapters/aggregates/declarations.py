"""Find the aggregates and the event types that belong to an application, which the library does not list."""

import sys
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType

from eventsourcing.domain import CanInitAggregate, CanMutateAggregate

from lzreplay.adapter import NamedCode, is_user_class
from lzreplay_adapters.aggregates.kinds import has_policy, is_application
from lzreplay_adapters.aggregates.library import BaseAggregate, decorated_method


def classes_of(app: type, projectors: Iterable[object], met: Collection[type]) -> set[type]:
    """Those `met` in its store, those that its code names or imports, and the others of their modules.

    One that only another application of those modules uses is left out.
    """
    own_modules = {base.__module__ for base in app.__mro__ if is_user_class(base)}
    used = {*filter(is_user_class, met), *NamedCode([*_methods(app), *projectors]).classes}
    # A follower imports the aggregates of its leader too.
    imported = {
        one for one in _classes_in(own_modules) if one.__module__ in own_modules or not has_policy(app)
    }
    modules = {cls.__module__ for cls in used | imported if is_event(cls) or issubclass(cls, BaseAggregate)}
    near = imported | {one for one in _classes_in(modules) if one.__module__ in modules}
    others = [
        one for one in near if is_application(one) and one not in app.__mro__ and not issubclass(one, app)
    ]
    return used | (near - NamedCode(method for one in others for method in _methods(one)).classes)


class Model:
    """`events` are all the classes of event among some classes, and within their aggregates."""

    def __init__(self, classes: Collection[type]) -> None:
        holders = {
            base for cls in classes if not is_event(cls) for base in cls.__mro__ if is_user_class(base)
        }
        self.aggregates = {cls for cls in holders if events_of(cls) or hasattr(cls, "class_version")}
        self._owners = {event: cls for cls in self.aggregates for event in events_of(cls)}
        self.events = {*filter(is_event, classes), *self._owners}

    def event_types(self) -> Iterator[type]:
        """The events that can be stored: no mere base, and none that the library made and nothing uses."""
        code = NamedCode(method for cls in self.aggregates for method in _methods(cls))
        bases = {base for one in self.events for base in one.__mro__ if base.__name__ != one.__name__}
        for cls in self.events:
            owner, is_used = self._owners.get(cls), cls in code.classes or decorated_method(cls)
            if owner and issubclass(cls, CanInitAggregate):
                is_a_base = any(owner in one.__mro__[1:] for one in self.aggregates)
                is_stored = is_used or (not is_a_base and cls in self._creations(owner))
            elif owner:
                is_stored = (
                    cls.__name__ != "Event" and not self._is_a_copy(cls) and (is_used or cls not in bases)
                )
            else:
                # That of an aggregate which is not among these is another application's.
                is_stored = cls not in bases and "." not in cls.__qualname__.rpartition("<locals>.")[2]
            if is_stored:
                yield cls

    def _creations(self, aggregate: type) -> list[type]:
        every = [cls for cls in events_of(aggregate) if issubclass(cls, CanInitAggregate)]
        named = [cls for cls in every if cls.__name__ != "Created"]
        return [cls for cls in named if not self._is_a_copy(cls)] or named or every

    def _is_a_copy(self, cls: type) -> bool:
        """The library gives each aggregate a subclass of each event that it inherits."""
        if decorated_method(cls) or any(isinstance(one, FunctionType) for one in _methods_of_its_own(cls)):
            return False
        return any(base.__name__ == cls.__name__ and base in self._owners for base in cls.__mro__[1:])


def is_event(cls: type) -> bool:
    """By the library's protocol, which an immutable model follows with no base class. A snapshot is none."""
    if issubclass(cls, CanMutateAggregate):
        return True
    fields = {*getattr(cls, "__dataclass_fields__", ()), *getattr(cls, "__struct_fields__", ())}
    fields.update(getattr(cls, "__pydantic_fields__", ()))
    return {"originator_id", "originator_version"} <= fields and not {"topic", "state"} <= fields


def events_of(aggregate: type) -> list[type]:
    members = vars(aggregate).items()
    return [one for name, one in members if name[0].isupper() and _is_class(one) and is_event(one)]


def _methods_of_its_own(event: type) -> list[object]:
    return [vars(event).get(name) for name in ("apply", "mutate")]


def _methods(cls: type) -> list[object]:
    """Bound to the class, so that the attributes of `self` are found."""
    members = (one for base in cls.__mro__ if is_user_class(base) for one in vars(base).values())
    functions = (getattr(one, "__func__", one) for one in members if not _is_class(one))
    return [one.__get__(cls) if type(one) is FunctionType else one for one in functions]


def _classes_in(modules: Iterable[str]) -> set[type]:
    values = (one for name in modules for one in getattr(sys.modules.get(name), "__dict__", {}).values())
    return {one for one in values if _is_class(one) and is_user_class(one)}


def _is_class(value: object) -> bool:
    return issubclass(type(value), type)  # `isinstance` would wake a lazy object.
