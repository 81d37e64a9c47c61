"""Put stand-ins in the place of standard functions, however the user's code imported them."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from types import MethodType, ModuleType
from typing import Any, Self


class _Home(ModuleType):
    """Bound to this, a stand-in acts like a built-in: a class does not bind it, and it encodes by name."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def set_for_now(stack: ExitStack, owner: object, name: str, value: object) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def stand_in(
    stack: ExitStack,
    importers: Iterable[ModuleType],
    module: ModuleType,
    handlers: Mapping[str, Callable[..., Any]],
) -> None:
    """A call of each function named becomes `handler(calling_frame, original, *arguments)`.

    That holds too where one of `importers` has taken the function with `from module import`.
    """
    stand_ins = {}
    for name, handler in handlers.items():
        original = getattr(module, name)
        stand_ins[id(original)] = _calling(handler, original)
        set_for_now(stack, module, name, stand_ins[id(original)])
    for loaded in importers:
        for alias, value in list(vars(loaded).items()):
            if id(value) in stand_ins:
                set_for_now(stack, loaded, alias, stand_ins[id(value)])


def _calling(handler: Callable[..., Any], original: Callable[..., Any]) -> MethodType:
    @functools.wraps(original)
    def call(_: _Home, /, *args: Any, **kwargs: Any) -> Any:
        return handler(sys._getframe(1), original, *args, **kwargs)

    return MethodType(call, _Home(__name__))
