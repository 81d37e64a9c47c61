"""Tell the library's kinds of subject apart, without importing it."""

import sys
from contextlib import suppress
from types import FunctionType
from typing import Any, get_origin

from lzreplay import ReplayUsageError

DCB_UNSUPPORTED = "DCB applications (eventsourcing.dcb) are not supported, only those that store aggregates"


def class_of(given: object) -> Any:
    """A class itself, the class of an instance, or the one that a function is annotated as returning."""
    if isinstance(given, FunctionType):
        # From Python 3.14, reading annotations evaluates them.
        with suppress(NameError):
            returned = given.__annotations__.get("return")
            given = given.__globals__.get(returned) if isinstance(returned, str) else returned
    given = get_origin(given) or given
    return given if isinstance(given, type) else type(given)


def is_application(given: object) -> bool:
    return _is(given, "application", "Application")


def has_policy(given: object) -> bool:
    """Whether it is a `Follower` or an `EventSourcedProjection`, which are unrelated before 9.4."""
    return is_follower(given) or _is(given, "projection", "EventSourcedProjection")


def is_follower(given: object) -> bool:
    return _is(given, "system", "Follower")


def is_projection(given: object) -> bool:
    return _is(given, "projection", "Projection")


def is_system(given: object) -> bool:
    return _is(given, "system", "System")


def is_dcb(given: object) -> bool:
    return _is(given, "dcb.application", "DCBApplication")


def refuse_dcb(*given: object) -> None:
    for one in filter(is_dcb, given):
        raise ReplayUsageError(f"cannot check {class_of(one).__name__}: {DCB_UNSUPPORTED}")


def is_librarys(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("eventsourcing", "eventsourcing_sqlalchemy")


def _is(given: object, module: str, name: str) -> bool:
    # Where there is such a subject, its module has been imported.
    return issubclass(class_of(given), getattr(sys.modules.get(f"eventsourcing.{module}"), name, ()))
