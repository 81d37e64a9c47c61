"""Change the running process for a while. Each patch is undone when the `ExitStack` given to it closes.

`_interception.in_place` has the one other kind of patch, for functions that code keeps hold of.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from itertools import compress, repeat
from operator import is_
from types import FrameType, MethodType, ModuleType
from typing import Any, Self

from lzreplay.errors import ReplayUsageError

# It is given the event, its arguments, and the frame that raised it.
AuditListener = Callable[[str, tuple[Any, ...], FrameType | None], None]
_listeners: dict[str, list[AuditListener]] = {}
# Those of `sys.monitoring` that no debugger, profiler or coverage tool expects to have.
_TOOL_IDS = (4, 3, 5)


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


def patch_calls(
    stack: ExitStack,
    importers: Iterable[ModuleType],
    module: ModuleType,
    handlers: Mapping[str, Callable[..., Any]],
) -> None:
    """Make a call of each function named become `handler(calling_frame, original, *arguments)`.

    That holds too where one of `importers` has taken the function with `from module import`.
    """
    namespaces = [(loaded, vars(loaded).copy()) for loaded in importers]
    for name, handler in handlers.items():
        original = getattr(module, name)
        patch = _calling(handler, original)
        set_for_now(stack, module, name, patch)
        # Not by `id()`, which is audited, and so is slow once there is an audit hook.
        for loaded, names in namespaces:
            for alias in compress(names, map(is_, names.values(), repeat(original))):
                set_for_now(stack, loaded, alias, patch)


def listen_for(stack: ExitStack, events: Iterable[str], listener: AuditListener) -> None:
    """Tell `listener` of these audit events, in any thread. If it raises, the audited call is not made."""
    _add_audit_hook()
    for event in events:
        listeners = _listeners.setdefault(event, [])
        listeners.append(listener)
        stack.callback(listeners.remove, listener)


def monitor(stack: ExitStack, callbacks: Mapping[int, Callable[..., object]]) -> None:
    """Register a callback for each of these events of `sys.monitoring`, which Python has from 3.12."""
    monitoring: Any = vars(sys)["monitoring"]
    if not (tool := next((one for one in _TOOL_IDS if monitoring.get_tool(one) is None), None)):
        raise ReplayUsageError("the replay cannot be traced, since other tools hold all of sys.monitoring")
    monitoring.use_tool_id(tool, "lzreplay")
    stack.callback(monitoring.free_tool_id, tool)
    for event, callback in callbacks.items():
        monitoring.register_callback(tool, event, callback)
        stack.callback(monitoring.register_callback, tool, event, None)
    monitoring.set_events(tool, sum(callbacks))
    stack.callback(monitoring.set_events, tool, 0)
    # An earlier tool with this id may have switched some places off.
    monitoring.restart_events()


def after_import(stack: ExitStack, name: str, patch: Callable[[ModuleType], None]) -> None:
    """Call `patch` with the module: now if it is loaded, and otherwise as soon as it has been imported."""
    if module := sys.modules.get(name):
        patch(module)
    else:
        add_finder(stack, _AfterImport(name, patch))


def add_finder(stack: ExitStack, finder: Any) -> None:
    """Put a finder of modules before all others."""
    sys.meta_path.insert(0, finder)
    stack.callback(sys.meta_path.remove, finder)


def found_by_others(
    asker: object, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    """What the finders after `asker` make of a module."""
    finders = sys.meta_path[[id(finder) for finder in sys.meta_path].index(id(asker)) + 1 :]
    return next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)


class _AfterImport:
    """The finder of one module, and then its loader."""

    def __init__(self, name: str, patch: Callable[[ModuleType], None], loader: Any = None) -> None:
        self._name, self._patch, self._loader = name, patch, loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        spec: Any = found_by_others(self, name, path, target) if name == self._name else None
        if spec and spec.loader:
            spec.loader = _AfterImport(name, self._patch, spec.loader)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._patch(module)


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
