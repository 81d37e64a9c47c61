"""The terms in which a rule describes a value that MessagePack has no type for."""

from collections.abc import Callable, Iterable
from enum import Enum
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from lzreplay.errors import ReplayEncodingError

PATH_STEPS_SHOWN = 24
# An object that lies further down goes into a table, so that a long chain does not nest.
MOST_STEPS = 24
CONTENTS = "<contents>"
UNOBSERVED = "<unobserved>"


class Form(list[Any]):
    """A kind, such as `decimal`, and then the parts that make a value of that kind."""

    __slots__ = ()


class Items(list[Any]):
    """A list that was made for the description, and so cannot change later."""

    __slots__ = ()


class Pairs(NamedTuple):
    """A mapping whose keys need not be hashable or distinct."""

    keys: list[Any]
    values: list[Any]


class Fields(dict[str, Any]):
    """A mapping whose members a path names as `.price`."""

    __slots__ = ()


class Name(str):
    """A name that holds the name of a class or function, which `--rename` can map to an older one."""

    __slots__ = ()


# By id, an object and what to encode in its place wherever it is found.
Rewrites = dict[int, tuple[object, object]]


class StandIn:
    """Encoded as `shown`. If that has a cycle, the value and rewrites from `with_cycles` are used instead."""

    __slots__ = ("shown", "with_cycles")

    def __init__(self, shown: Any, with_cycles: Callable[[], tuple[object, Rewrites]] | None = None) -> None:
        self.shown, self.with_cycles = shown, with_cycles

    @classmethod
    def for_cycles(cls, with_cycles: Callable[[], tuple[object, Rewrites]]) -> "StandIn":
        """It shows itself, so a walk finds a cycle at once."""
        made = cls(None, with_cycles)
        made.shown = made
        return made


SCALARS = frozenset({type(None), bool, int, float, str, bytes, Name})
CONTAINERS = frozenset({list, Items, Form, dict, Fields, Pairs})
# The values whose encoding depends on where they are found.
Role = Literal["database", "machinery", "sentinel", "weak"]


class Change(Enum):
    """How a value can come to differ while it stays the same object."""

    NEVER = "it and all its parts are immutable"
    PARTS = "it is immutable, but its parts may not be"
    MEMBERS = "only by referring to other objects, which the garbage collector can list"
    ANYHOW = "nothing short of describing it again can tell"


class Rule(NamedTuple):
    """How to describe the values of one class.

    An instance of a subclass is an object whose contents `describe` gives. Its attributes are those
    that the rule does not own: by name in `owns`, or with `owns_initial` by being on a new instance
    of the class. If the rule is `whole`, it describes instances of subclasses by itself.
    """

    describe: Callable[[Any], Any]
    change: Change = Change.ANYHOW
    owns: frozenset[str] = frozenset()
    owns_initial: bool = False
    whole: bool = False
    role: Role | None = None


class Refusal(Exception):
    """A value has no encoding. Each container adds its step to the path as this unwinds."""

    def __init__(self, value: object, reason: str, fix: str | None = None) -> None:
        self.type_name, self.reason = class_name(type(value)), reason
        self.fix = fix or (
            f"Call lzreplay.register_encoder({self.type_name}, function) with a function that "
            "returns its state."
        )
        self.steps: list[str] = []

    def explained(self) -> ReplayEncodingError:
        steps = self.steps[::-1]
        path = "".join(steps[:PATH_STEPS_SHOWN]) + "..." * (len(steps) > PATH_STEPS_SHOWN)
        return ReplayEncodingError(type_name=self.type_name, reason=self.reason, fix=self.fix, path=path)


def class_name(cls: Any) -> str:
    """Neither the module nor an enclosing function counts, so that moving code changes nothing."""
    name: str = cls.__qualname__
    return name.rpartition("<locals>.")[2]


def record(name: str, /, **state: object) -> Form:
    return Form(("record", name, Fields(state)))


def ordered(pairs: Iterable[tuple[Any, Any]]) -> Form:
    mapping = list(pairs)
    return Form(("ordered_dict", Items(map(itemgetter(0), mapping)), Items(map(itemgetter(1), mapping))))


def unordered(members: Iterable[Any]) -> Pairs:
    keys = list(members)
    return Pairs(keys, [None] * len(keys))


def refuse(reason: str, fix: str | None = None) -> Rule:
    def describe(value: object) -> Any:
        raise Refusal(value, reason, fix)

    return Rule(describe, whole=True)


# A logger, a lock or the like, which has no state of the subject's.
MACHINERY = refuse("it is a resource of the running process, and not state")._replace(role="machinery")
