"""Copy an object so that its code can run on the copy and leave no trace."""

import copyreg
import io
import logging
import pickle
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from os import O_RDWR, O_WRONLY
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any, NoReturn

from lzreplay._base.patches import listen_for
from lzreplay._encoding.rules.django_models import is_unread_query_set, refusing_writes

LOCKS = type(threading.Lock()), type(threading.RLock())
OUTSIDE_EFFECTS = frozenset(
    {
        *("os.exec", "os.fork", "os.posix_spawn", "os.system", "subprocess.Popen"),
        *("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.truncate"),
        *("socket.connect", "socket.getaddrinfo", "socket.sendto", "sqlite3.connect"),
    }
)

_leaving_no_trace = ContextVar("leaving_no_trace", default=False)


class _Withheld:
    """Stands in a copy for a connection, a file or the like. Any use of it raises."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a copy has no resources, and so no {name}")


def _shared(position: int) -> NoReturn:
    raise AssertionError("only its name is pickled, and loading puts another function in its place")


class Mould(pickle.Pickler):
    """Makes deep copies of one value. Equal `data` and `shared` give equal copies.

    The bytes never leave this process, and no digest depends on them.
    """

    def __init__(self, value: object, is_resource: Callable[[type], bool]) -> None:
        file = io.BytesIO()
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.shared: list[object] = []
        self._is_resource = is_resource
        self.dump(value)
        self.data = file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if value is _shared:
            return NotImplemented
        if cls is object or issubclass(cls, type | FunctionType | ModuleType | logging.Logger):
            self.shared.append(value)
            return _shared, (len(self.shared) - 1,)
        if is_unread_query_set(value):
            # Pickling would run it, and leave the rows in the user's own object.
            self.shared.append(value.all())
            return _shared, (len(self.shared) - 1,)
        if cls in LOCKS:
            return threading.RLock, ()
        if cls is MappingProxyType:
            return cls, (dict(value),)
        # The finalizer of a copy would release what the original still holds.
        if hasattr(cls, "__del__") or self._is_resource(cls):
            return _Withheld, ()
        try:
            reduce = copyreg.dispatch_table.get(cls)
            return reduce(value) if reduce else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:
            return _Withheld, ()

    def cast(self) -> Any:
        return _Caster(self).load()


class _Caster(pickle.Unpickler):
    def __init__(self, mould: Mould) -> None:
        super().__init__(io.BytesIO(mould.data))
        self._shared = mould.shared

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _shared.__name__):
            return self._shared.__getitem__
        return super().find_class(module, name)


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Within this, opening a connection, starting a program, or writing to a file or by Django raises."""
    chance, token = random.getstate(), _leaving_no_trace.set(True)
    try:
        with ExitStack() as patches, refusing_writes():
            listen_for(patches, {"open", *OUTSIDE_EFFECTS}, _refuse_effects)
            yield
    finally:
        _leaving_no_trace.reset(token)
        random.setstate(chance)


def _refuse_effects(event: str, arguments: tuple[Any, ...], frame: object) -> None:
    writes = event == "open" and arguments[2] & (O_WRONLY | O_RDWR)
    if (writes or event in OUTSIDE_EFFECTS) and _leaving_no_trace.get():
        raise RuntimeError(f"{event} is refused while a cached property is computed again")
