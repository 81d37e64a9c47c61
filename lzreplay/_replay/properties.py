"""Read what a subject works out from its state: the names given to `--observe`, and its public properties."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

from lzreplay._base.patches import set_for_now
from lzreplay._base.user_code import format_location, is_user_class
from lzreplay._encoding.rules.registry import ClassCache
from lzreplay.errors import ReplayProofError, ReplayUsageError

# A generator may have no end.
_MOST_ITEMS = 100_000
_ABSENT = object()

Await = Callable[[Any], Any]


class NoAnswer(str):
    """Stands for a value that could not be worked out. A total of no lines may raise, and is no fault."""


def read_member(subject: object, name: str, awaited: Await) -> tuple[bool, object]:
    """Whether the subject has that property, attribute or method without arguments, and its value."""
    member = inspect.getattr_static(subject, name, _ABSENT)
    if member is _ABSENT:
        return False, None
    try:
        with _caching_nothing(subject):
            value = getattr(subject, name)
            if inspect.ismethod(value) or isinstance(member, staticmethod):
                _refuse_arguments(name, value)
                value = value()
            if inspect.isawaitable(value):
                value = awaited(value)
            return True, list(islice(value, _MOST_ITEMS)) if inspect.isgenerator(value) else value
    except ReplayProofError:
        raise
    except Exception as error:
        return True, NoAnswer(f"<raised {type(error).__name__}>")


@contextmanager
def _caching_nothing(subject: object) -> Iterator[None]:
    """A cache that one read filled would be stale at the next, and would hide what had changed."""
    usual = cached_property.__get__

    def get(member: cached_property[Any], instance: object, owner: type | None = None) -> Any:
        is_users = instance is not None and is_user_class(type(instance))
        return member.func(instance) if is_users else usual(member, instance, owner)

    attributes = getattr(subject, "__dict__", {})
    before = dict(attributes)
    with ExitStack() as patches:
        set_for_now(patches, cached_property, "__get__", get)
        try:
            yield
        finally:
            attributes.clear()
            attributes.update(before)


def _refuse_arguments(name: str, method: Callable[..., object]) -> None:
    try:
        inspect.signature(method).bind()
    except TypeError:
        raise ReplayUsageError(f"--observe {name}: that method takes arguments") from None


def _public_properties(cls: type) -> Iterator[tuple[str, str | None]]:
    names = {name for base in cls.__mro__ if is_user_class(base) for name in vars(base)}
    for name in sorted(names):
        member = inspect.getattr_static(cls, name, None)
        getter = member.func if isinstance(member, cached_property) else getattr(member, "fget", None)
        if getter and not name.startswith("_"):
            code = getattr(inspect.unwrap(getter), "__code__", None)
            yield name, format_location(code.co_filename, code.co_firstlineno) if code else None


# For each class, the public properties that the user's code defines, each with its `file:line`.
PUBLIC_PROPERTIES = ClassCache(lambda cls: dict(_public_properties(cls)))
