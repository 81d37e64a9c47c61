"""Find the class of a projection's view, which the library is told only when a runner is built."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args, get_origin, get_type_hints

from eventsourcing import persistence, popo
from eventsourcing.utils import Environment, resolve_topic

from lzreplay import ReplayUsageError
from lzreplay_adapters.aggregates.kinds import is_librarys

POPO, SQLITE, POSTGRES = "eventsourcing.popo", "eventsourcing.sqlite", "eventsourcing.postgres"
SQLALCHEMY = "eventsourcing_sqlalchemy"


def view_classes(projection: Any, given: Any) -> list[Any]:
    """The one to use, and then the others that the projection could have."""
    settings = Environment(projection.name, os.environ)
    if topic := not given and settings.get("TRACKING_RECORDER_TOPIC"):
        given = resolve_topic(topic)
    if given:
        if not _is_view(given):
            raise ReplayUsageError("--view takes the class of a view, which is a TrackingRecorder")
        return [given]
    declared = next(_declared(projection), persistence.TrackingRecorder)
    if declared is persistence.TrackingRecorder:
        return [popo.POPOTrackingRecorder]
    if not inspect.isabstract(declared):
        return [declared]
    found = [cls for cls in dict.fromkeys(_below(declared)) if not inspect.isabstract(cls)]
    configured = (settings.get("PERSISTENCE_MODULE") or POPO).partition(":")[0]
    fitting = [cls for cls in found if module_of(cls) == configured] or found
    if len(fitting) != 1:
        names = ", ".join(f"{cls.__module__}:{cls.__qualname__}" for cls in found) or "none that is imported"
        raise ReplayUsageError(
            f"name the class of {projection.__name__}'s view with --view MODULE:NAME. "
            f"{declared.__name__} has these: {names}"
        )
    return [*fitting, *(cls for cls in found if cls not in fitting)]


def module_of(recorder: type) -> str | None:
    """The library's persistence module that the class builds on."""
    homes = [f"{base.__module__}." for base in recorder.__mro__]
    modules = (POPO, SQLITE, POSTGRES, SQLALCHEMY)
    return next((one for home in homes for one in modules if home.startswith(f"{one}.")), None)


def _is_view(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, persistence.TrackingRecorder)


def _declared(projection: Any) -> Iterator[Any]:
    """As in `Projection[View]`, or in the annotations of `__init__`."""
    hints: list[Any] = []
    for cls in projection.__mro__:
        hints += [one for base in vars(cls).get("__orig_bases__", ()) for one in get_args(base)]
    with suppress(NameError):
        hints += get_type_hints(projection.__init__).values()
    bounds = (getattr(hint, "__bound__", None) or get_origin(hint) or hint for hint in hints)
    return iter(sorted(filter(_is_view, bounds), key=is_librarys))


def _below(cls: Any) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _below(subclass)
