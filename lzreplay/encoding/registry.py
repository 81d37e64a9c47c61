"""What users have taught the encoding."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from lzreplay.encoding.forms import Name, class_name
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


class Registry(Generic[T]):
    """An entry also holds for the copies of its class that importing the module again makes."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], dict[type, T]] = {}

    def add(self, cls: type, entry: T) -> None:
        place = cls.__module__, cls.__qualname__
        others = [pair for pair in self._entries.get(place, {}).items() if pair[0] is not cls]
        self._entries[place] = dict([*others[-COPIES_KEPT:], (cls, entry)])
        for cache in DEPENDENT_CACHES:
            cache.clear()

    def get(self, cls: type, qualified_name: str | None = None) -> T | None:
        copies = self._entries.get((cls.__module__, qualified_name or cls.__qualname__))
        return copies.get(cls, next(reversed(copies.values()))) if copies else None

    def latest(self) -> dict[tuple[str, str], T]:
        """The newest entry for each module and class name, for worker processes to inherit."""
        return {place: next(reversed(copies.values())) for place, copies in self._entries.items()}


DEPENDENT_CACHES: list[dict[Any, Any]] = []
ENCODERS = Registry[Callable[[Any], object]]()
OLD_NAMES = Registry[str]()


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
