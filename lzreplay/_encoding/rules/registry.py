"""What users have taught the encoding."""

import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from lzreplay._encoding.wire.terms import Name, class_name
from lzreplay.errors import ReplayUsageError

T = TypeVar("T")

FIXED_TYPES = (object, type(None), bool, int, float, str, bytes, bytearray, memoryview, list, dict)
COPIES_KEPT = 16
CLASSES_CACHED = 512


class ClassCache(dict[type, T]):
    """`work_out(cls)`, remembered. Bounded, since a sandbox makes classes without end."""

    def __init__(self, work_out: Callable[[type], T]) -> None:
        self._work_out = work_out

    def __missing__(self, cls: type) -> T:
        if len(self) >= CLASSES_CACHED:
            self.clear()
        found = self[cls] = self._work_out(cls)
        return found


@dataclass(eq=False)
class Scope:
    """One check. `owners` name its subject's module and its setup, and `files` gives all that they import.

    What the program registers by itself holds for every check. What is registered while a check is
    open holds only for checks with the same owner, or that import the file which registered it.
    """

    owners: tuple[object, ...]
    files: Callable[[], Collection[Path]]
    thread: int = field(default_factory=threading.get_ident)
    is_running: bool = False


class _Entry(NamedTuple, Generic[T]):
    cls: type
    value: T
    # Both are None for the program's own.
    owner: object
    file: Path | None

    def holds(self) -> bool:
        if self.owner is None or not (scope := _current_scope()):
            return True
        return self.owner in scope.owners or self.file in scope.files()


class Registry(Generic[T]):
    """An entry also holds for the copies of its class that importing the module again makes."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], list[_Entry[T]]] = {}

    def add(self, cls: type, value: T) -> None:
        place, scope = (cls.__module__, cls.__qualname__), _current_scope()
        owner = scope.owners[0] if scope else None
        others = [one for one in self._entries.get(place, ()) if (one.cls, one.owner) != (cls, owner)]
        file = _file_being_imported() if owner else None
        self._entries[place] = [*others[-COPIES_KEPT:], _Entry(cls, value, owner, file)]
        _forget_rules()

    def get(self, cls: type, qualified_name: str | None = None) -> T | None:
        copies = self._holding((cls.__module__, qualified_name or cls.__qualname__))
        return ([one for one in copies if one.cls is cls] or copies)[-1].value if copies else None

    def latest(self) -> dict[tuple[str, str], T]:
        """The newest entry for each module and class name, for worker processes to inherit."""
        return {place: copies[-1].value for place in self._entries if (copies := self._holding(place))}

    def depends_on_scope(self) -> bool:
        return any(one.owner for copies in list(self._entries.values()) for one in copies)

    def _holding(self, place: tuple[str, str]) -> list[_Entry[T]]:
        return [one for one in self._entries.get(place, ()) if one.holds()]


_scopes: list[Scope] = []
_turns = threading.Condition()
DEPENDENT_CACHES: list[dict[Any, Any] | set[Any]] = []
ENCODERS = Registry[Callable[[Any], object]]()
OLD_NAMES = Registry[str]()


@contextmanager
def scoped(scope: Scope) -> Iterator[None]:
    with _turns:
        _scopes.append(scope)
    try:
        yield
    finally:
        with _turns:
            _scopes.remove(scope)
            if _depends_on_scope():
                _forget_rules()
            _turns.notify_all()


def take_turn(scope: Scope) -> None:
    """Call this once a check's code is loaded. Rules are cached, so checks whose rules may differ queue."""

    def is_alone() -> bool:
        return not any(one.is_running and one.thread != scope.thread for one in _scopes)

    with _turns:
        _turns.wait_for(lambda: is_alone() or not _depends_on_scope())
        scope.is_running = True
        if _depends_on_scope():
            _forget_rules()


def registering_for(owner: object) -> AbstractContextManager[None]:
    """Within an open check, put what is registered down to one of its owners."""
    scope = _current_scope()
    assert scope
    return scoped(Scope((owner, *scope.owners), scope.files))


def _current_scope() -> Scope | None:
    """A thread that opened no check works for the one that is running."""
    own = [scope for scope in _scopes if scope.thread == threading.get_ident()]
    return next(reversed(own or [scope for scope in _scopes if scope.is_running]), None)


def _depends_on_scope() -> bool:
    return ENCODERS.depends_on_scope() or OLD_NAMES.depends_on_scope()


def _forget_rules() -> None:
    for cache in DEPENDENT_CACHES:
        cache.clear()


def _file_being_imported() -> Path | None:
    """Within the check, that is. The program that started it may be a module too."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (module := frame.f_globals.get("__name__")) != __name__ and str(module).startswith("lzreplay."):
            break
        if frame.f_code.co_name == "<module>":
            return Path(frame.f_code.co_filename).resolve()
    return None


def register_encoder(cls: type[T], function: Callable[[T], object]) -> None:
    """Encode instances of `cls` and its subclasses by their class name and `function(instance)`.

    The function returns all of the state that matters, as any value that has an encoding.
    """
    if not isinstance(cls, type) or not callable(function):
        raise ReplayUsageError("register_encoder takes a class, and then a function of one instance")
    if cls in FIXED_TYPES:
        raise ReplayUsageError(
            f"the encoding of {cls.__name__} is fixed. Convert the value in observe() instead."
        )
    ENCODERS.add(cls, function)


def register_name(cls: type, name: str) -> None:
    """Encode `cls` under the name that it had when the fingerprints were recorded."""
    if not isinstance(cls, type) or not isinstance(name, str) or not name:
        raise ReplayUsageError("register_name takes a class, and then its old name")
    OLD_NAMES.add(cls, name)


def name_of(cls: type) -> Name:
    """The name to encode under. A class nested in a renamed one takes its old name too."""
    outer = cls.__qualname__
    while outer and not outer.endswith("<locals>"):
        if old := OLD_NAMES.get(cls, outer):
            return Name(old + cls.__qualname__.removeprefix(outer))
        outer = outer.rpartition(".")[0]
    return Name(class_name(cls))


def private_prefix(name: str) -> str:
    """What Python puts before `__total` in the body of the class with this name."""
    return f"_{name.rpartition('.')[2].lstrip('_')}__"


def old_name(name: str, old_names: Mapping[str, str]) -> str:
    """Renaming a class also renames the classes nested in it, and its `__private` attributes."""
    if not old_names:
        return str(name)
    for new, old in old_names.items():
        if name.startswith(prefix := private_prefix(new)):
            return private_prefix(old) + name.removeprefix(prefix)
    return old_names.get(name) or ".".join([old_names.get(part, part) for part in name.split(".")])
