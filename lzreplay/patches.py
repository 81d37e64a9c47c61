"""Change the running process for a while. Each patch is undone when the `ExitStack` given to it closes.

`interception.in_place` has the one other kind of patch, for functions that code keeps hold of.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from types import FrameType, MethodType, ModuleType
from typing import Any, Self

# It is given the event, its arguments, and the frame that raised it.
AuditListener = Callable[[str, tuple[Any, ...], FrameType | None], None]
_listeners: dict[str, list[AuditListener]] = {}


class _Home(ModuleType):
    """Bound to this, a patch acts like a built-in: a class does not bind it, and it encodes by name."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def set_for_now(stack: ExitStack, owner: object, name: str, value: object) -> None:
    """Set an attribute. A class gets back what it defined itself, such as a `classmethod`, or nothing."""
    if not isinstance(owner, type):
        stack.callback(setattr, owner, name, getattr(owner, name))
    elif name in vars(owner):
        stack.callback(setattr, owner, name, vars(owner)[name])
    else:
        stack.callback(delattr, owner, name)
    setattr(owner, name, value)


def stand_in(
    stack: ExitStack,
    importers: Iterable[ModuleType],
    module: ModuleType,
    handlers: Mapping[str, Callable[..., Any]],
) -> None:
    """Make a call of each function named become `handler(calling_frame, original, *arguments)`.

    That holds too where one of `importers` has taken the function with `from module import`.
    """
    patches = {}
    for name, handler in handlers.items():
        original = getattr(module, name)
        patches[id(original)] = _calling(handler, original)
        set_for_now(stack, module, name, patches[id(original)])
    for loaded in importers:
        for alias, value in list(vars(loaded).items()):
            if id(value) in patches:
                set_for_now(stack, loaded, alias, patches[id(value)])


def listen_for(stack: ExitStack, events: Iterable[str], listener: AuditListener) -> None:
    """Tell `listener` of these audit events, in any thread. If it raises, the audited call is not made."""
    _add_audit_hook()
    for event in events:
        listeners = _listeners.setdefault(event, [])
        listeners.append(listener)
        stack.callback(listeners.remove, listener)


@functools.cache
def _add_audit_hook() -> None:
    """Python cannot remove an audit hook, so there is only one, which is idle while nobody listens."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if listeners := _listeners.get(event):
        frame = sys._getframe().f_back
        for listener in listeners.copy():
            listener(event, arguments, frame)


def _calling(handler: Callable[..., Any], original: Callable[..., Any]) -> MethodType:
    @functools.wraps(original)
    def call(_: _Home, /, *args: Any, **kwargs: Any) -> Any:
        return handler(sys._getframe(1), original, *args, **kwargs)

    return MethodType(call, _Home(__name__))
