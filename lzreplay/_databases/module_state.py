"""What the user's modules remember, so that a replay that is thrown away leaves no lookup in a cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lzreplay._base.user_code import user_modules


def remember_modules() -> Callable[[], None]:
    """Give what puts back the variables of modules and their classes, one level deep."""
    steps: list[Callable[[], object]] = []
    for module in user_modules().values():
        classes = [one for one in vars(module).values() if issubclass(type(one), type)]
        for owner in (module, *(one for one in classes if one.__module__ == module.__name__)):
            for name, value in list(vars(owner).items()):
                if name.startswith("__"):
                    continue
                steps.append(partial(_rebind, owner, name, value))
                if issubclass(type(value), dict | list | set) and type(value).__module__ in _PLAIN:
                    steps.append(partial(_refill, value, value.copy()))
                cached = value.__func__ if type(value) in (staticmethod, classmethod) else value
                if hasattr(type(cached), "cache_clear"):
                    steps.append(cached.cache_clear)

    def put_back() -> None:
        for step in steps:
            step()

    return put_back


_PLAIN = ("builtins", "collections")


def _rebind(owner: object, name: str, value: object) -> None:
    if vars(owner).get(name) is not value:
        setattr(owner, name, value)


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)
