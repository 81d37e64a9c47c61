"""Change what a function object does, so that every reference to it changes too.

Replacing `time.monotonic` in its module misses `from time import monotonic`, default arguments,
closures and partials. So this rewrites the object itself. It is the only module that knows how
CPython lays out objects, built-in functions and bound methods.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any, Self

_METH_VARARGS_AND_KEYWORDS = 0x3
# A built-in has its definition, self, module, weak references and quick entry, in that order.
_BUILTIN_WORDS, _WEAK_REFERENCES = 5, 3
_WORDS_OF_A_BUILTIN = ctypes.c_void_p * _BUILTIN_WORDS

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _Definition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Receiver(ModuleType):
    """The `self` of a redirected built-in. As it is a module, the built-in still pickles by name."""

    handler: Callable[..., Any]
    real: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.handler(sys._getframe().f_back, self.real, *args, **kwargs)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def redirect(stack: ExitStack, function: Callable[..., Any], handler: Callable[..., Any]) -> None:
    """Until `stack` closes, a call of `function` is `handler(calling_frame, real, *arguments)`.

    Only built-ins and bound methods change. Anything else is already somebody's replacement, and stays.
    """
    if isinstance(function, BuiltinFunctionType):
        _redirect_builtin(stack, function, handler)
    elif isinstance(function, MethodType):
        _redirect_method(stack, function, handler)


def demote(instance: object, base: type) -> None:
    """Make an instance of a subclass an exact instance of the built-in `base`, which `__class__` cannot.

    The subclass may add only slots, and they must be empty. An object's header ends with its type.
    """
    address = id(instance) + object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)
    ctypes.c_void_p.from_address(address).value = id(base)


def _redirect_builtin(stack: ExitStack, function: BuiltinFunctionType, handler: Callable[..., Any]) -> None:
    definition, owner, module, *_ = _words(function)
    receiver = _Receiver(__name__)
    receiver.handler, receiver.real = handler, _new_builtin(definition, owner, module)
    spare = _new_builtin(ctypes.addressof(_calling_self(function.__name__)), id(receiver), module)
    # An exchange keeps every reference count right, and is its own undoing.
    stack.callback(_exchange_builtins, function, spare)
    _exchange_builtins(function, spare)


@functools.cache
def _calling_self(name: str) -> _Definition:
    """`PyObject_Call(self, args, kwargs)` has just the signature of a built-in. Cached, to stay alive."""
    call = ctypes.cast(ctypes.pythonapi.PyObject_Call, ctypes.c_void_p)
    return _Definition(name.encode(), call, _METH_VARARGS_AND_KEYWORDS, None)


def _exchange_builtins(one: object, other: object) -> None:
    mine, theirs = _words(one), _words(other)
    mine[_WEAK_REFERENCES], theirs[_WEAK_REFERENCES] = theirs[_WEAK_REFERENCES], mine[_WEAK_REFERENCES]
    _exchange(one, theirs, other, mine)


def _redirect_method(stack: ExitStack, method: MethodType, handler: Callable[..., Any]) -> None:
    real = MethodType(method.__func__, method.__self__)

    @functools.wraps(method.__func__)
    def call(_: object, /, *args: Any, **kwargs: Any) -> Any:
        return handler(sys._getframe().f_back, real, *args, **kwargs)

    spare = MethodType(call, method.__self__)
    stack.callback(_exchange_methods, method, spare)
    _exchange_methods(method, spare)


def _exchange_methods(one: MethodType, other: MethodType) -> None:
    """A bound method's first word is its function."""
    _exchange(one, [id(other.__func__)], other, [id(one.__func__)])


def _exchange(one: object, new_words: list[Any], other: object, other_new_words: list[Any]) -> None:
    """Both writes are in one statement with no call, so no thread or signal handler runs between them."""
    size = len(new_words)
    first, second = _view(one), _view(other)
    first[:size], second[:size] = new_words, other_new_words


def _words(builtin: object) -> list[Any]:
    return _view(builtin)[:]


def _view(function: object) -> "ctypes.Array[ctypes.c_void_p]":
    return _WORDS_OF_A_BUILTIN.from_address(id(function) + object.__basicsize__)
