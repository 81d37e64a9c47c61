"""Put back the variables of the user's modules, so that a discarded replay leaves nothing in a cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lzreplay._base.user_code import user_modules


def remember_modules() -> Callable[[], None]:
    """Return a function that puts back the variables of modules and their classes, one level deep."""
    steps: list[Callable[[], object]] = []
    for module in user_modules().values():
        classes = [one for one in vars(module).values() if issubclass(type(one), type)]
        for owner in (module, *(one for one in classes if one.__module__ == module.__name__)):
            for name, value in list(vars(owner).items()):
                if name.startswith("__"):
                    continue
                steps.append(partial(_rebind, owner, name, value))
                if (contents := contents_of(value, (dict, list, set))) is not None:
                    steps.append(partial(refill, value, contents))
                cached = value.__func__ if type(value) in (staticmethod, classmethod) else value
                if hasattr(type(cached), "cache_clear"):
                    steps.append(cached.cache_clear)

    def put_back() -> None:
        for step in steps:
            step()

    return put_back


def contents_of(value: Any, kinds: tuple[type, ...]) -> object:
    """A shallow copy of a container of one of these kinds, if its class is the standard library's."""
    is_standard = issubclass(type(value), kinds) and type(value).__module__ in ("builtins", "collections")
    return value.copy() if is_standard else None


def refill(container: Any, contents: object) -> None:
    container.clear()
    (getattr(container, "extend", None) or container.update)(contents)


def _rebind(owner: object, name: str, value: object) -> None:
    if vars(owner).get(name) is not value:
        setattr(owner, name, value)
