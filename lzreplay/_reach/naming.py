"""Follow the names in the user's code, to find what some functions could call.

Only what a name surely stands for is followed: a global, an attribute of that, or an attribute of `self`.
"""

import dis
import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial, singledispatchmethod
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from lzreplay._base.user_code import is_user_class, is_user_file
from lzreplay._reach.functions import closure_of, codes_in, plain_function
from lzreplay._reach.reach import Reach

_BUILDERS = ("__init__", "__post_init__")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_CALLS = ("PRECALL", "CALL", "KW_NAMES")
_NO_EFFECT = ("EXTENDED_ARG", "PUSH_NULL")


class NamedCode:
    """What the `roots` name, what that names, and so on, other than any class that `is_apart`.

    Of each class on the way, the `methods` are followed too. `texts` pairs each thing that is named
    with a text that is its only argument.
    """

    def __init__(
        self,
        roots: Iterable[object],
        methods: Iterable[str] = (),
        is_apart: Callable[[type], bool] = lambda _: False,
    ) -> None:
        self.functions: set[FunctionType] = set()
        self.classes: set[type] = set()
        self.names: set[str] = set()
        self.texts: list[tuple[object, str]] = []
        self._dispatchers: set[Any] = set()
        self._methods, self._called_by_name = (*_BUILDERS, *methods), set[object]()
        waiting: list[tuple[object, type | None]] = [(root, None) for root in roots]
        visited: dict[tuple[int, type | None], object] = {}
        while waiting:
            one, owner = waiting.pop()
            if (id(one), owner) not in visited and not (owner and is_apart(owner)):
                visited[id(one), owner] = one
                waiting += self._visit(one, owner)
            if not waiting:
                # The class of `self.totals` is not known, so its dispatchers go by their name alone.
                waiting = [one for one in self._dispatching_methods() if (id(one[0]), one[1]) not in visited]

    def forget_calls(self) -> None:
        """Call it before a batch, since a dispatcher's cache is what shows which of its functions ran."""
        for dispatcher in self._dispatchers:
            dispatcher._clear_cache()

    def declare(self, reach: Reach) -> None:
        """Each function that is registered with `singledispatch` is a handler."""
        for dispatcher in self._dispatchers:
            cache = dict(dispatcher._clear_cache.__self__)
            for cls, function in dispatcher.registry.items():
                if cls is object or plain_function(function) in self._called_by_name:
                    reach.declare_code(function)
                else:
                    reach.declare_handler(function, ran=function in cache.values())

    def dispatched_types(self) -> set[type]:
        """The classes that functions are registered for."""
        return {cls for dispatcher in self._dispatchers for cls in dispatcher.registry} - {object}

    def _dispatching_methods(self) -> Iterator[tuple[object, type]]:
        for cls in self.classes:
            for name, member in (item for base in cls.__mro__ for item in vars(base).items()):
                if name in self.names and issubclass(type(member), singledispatchmethod):
                    yield member, cls

    def _visit(self, one: Any, owner: type | None) -> Iterable[tuple[object, type | None]]:
        kind = type(one)  # `isinstance` would wake a lazy object.
        if issubclass(kind, type):
            if not is_user_class(one):
                return ()
            self.classes.add(one)
            return [(member, one) for name in self._methods for member in _definitions(one, name)]
        if kind is FunctionType:
            return self._visit_function(one, owner)
        if kind is MethodType:
            bound = one.__self__
            return [(one.__func__, bound if isinstance(bound, type) else type(bound))]
        inner: Iterable[object] = ()
        if issubclass(kind, singledispatchmethod):
            inner = [one.dispatcher]
        elif kind in (staticmethod, classmethod):
            inner = [one.__func__]
        elif kind is property:
            inner = [one.fget]
        elif kind is partial:
            inner = [one.func, *one.args, *one.keywords.values()]
        elif kind in (dict, list, tuple):
            # A table of handlers. One of data may be long, and its first value tells them apart.
            values = one.values() if kind is dict else one
            inner = list(values) if callable(next(iter(values), None)) else ()
        elif (wrapped := inspect.getattr_static(one, "__wrapped__", None)) is not None:
            inner = [wrapped]
        elif is_user_class(kind):
            return [(kind, None), *((member, kind) for member in _definitions(kind, "__call__"))]
        return [(each, owner) for each in inner]

    def _visit_function(self, function: Any, owner: type | None) -> Iterator[tuple[object, type | None]]:
        if hasattr(function, "registry") and hasattr(function, "_clear_cache"):
            self._dispatchers.add(function)
            yield from ((one, owner) for one in function.registry.values())
            return
        yield from ((one, owner) for one in closure_of(function) if callable(one))
        if not is_user_file(function.__code__.co_filename):
            return
        self.functions.add(function)
        for named, holder in self._named_in(function, owner):
            self._called_by_name.add(plain_function(named))
            yield named, holder
            if holder and not issubclass(type(named), type):
                yield holder, None

    def _named_in(self, function: FunctionType, owner: type | None) -> Iterator[tuple[object, type | None]]:
        """The end of each chain such as `a.b.c`, with the class that it was found on."""
        own = function.__code__
        receiver = own.co_varnames[0] if owner and own.co_argcount else None
        for code in codes_in(own):
            self.names.update(code.co_names)
            before: Any = None
            named = holder = before
            for operation, argument in _steps(code):
                if operation in _ATTRIBUTES and (member := _member(named, argument)) is not None:
                    named, holder = member, named if issubclass(type(named), type) else None
                    continue
                if type(named) is str:
                    # From Python 3.13, the names of keywords are a constant.
                    if operation in _CALLS or (operation == "LOAD_CONST" and type(argument) is tuple):
                        self.texts.append((before, named))
                elif named is not None:
                    yield named, holder
                before, named, holder = named, None, None
                if operation == "LOAD_GLOBAL":
                    named = function.__globals__.get(argument)
                elif operation == "LOAD_CONST" and type(argument) is str:
                    named = argument
                elif "LOAD_FAST" in operation or operation == "LOAD_DEREF":
                    # One instruction may load two variables.
                    last = argument[-1] if isinstance(argument, tuple) else argument
                    named = owner if last == receiver else None


@lru_cache(maxsize=4096)
def _steps(code: CodeType) -> list[tuple[str, Any]]:
    return [(one.opname, one.argval) for one in dis.get_instructions(code) if one.opname not in _NO_EFFECT]


def _member(holder: object, name: str) -> object:
    return inspect.getattr_static(holder, name, None) if issubclass(type(holder), type | ModuleType) else None


def _definitions(cls: type, name: str) -> list[object]:
    return [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
