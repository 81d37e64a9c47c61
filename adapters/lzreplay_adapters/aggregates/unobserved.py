"""Name the parts of an application and its aggregates that a replay leaves out."""

from functools import cache
from typing import Any

from eventsourcing.application import Application

from lzreplay.adapter import LabelRules, Run, class_name
from lzreplay_adapters.aggregates.application import BUILT_WITHOUT_INIT
from lzreplay_adapters.aggregates.shared_objects import class_attributes

_LIBRARIES = ("eventsourcing", "pydantic", "msgspec", "abc", "builtins")


def code_not_run(app: Application[Any]) -> list[str]:
    cls = type(app)
    methods = ["__init__"] if app in BUILT_WITHOUT_INIT else []
    if app.snapshots and cls.take_snapshot is not Application.take_snapshot:
        methods.append("take_snapshot")
    return [f"{cls.__name__}.{method}" for method in methods]


def unobserved_members(aggregate: object, run: Run) -> list[str]:
    """Its public properties, and the class attributes that stand in for attributes of its own."""
    cls: Any = type(aggregate)
    if not (names := _members(cls)):
        return []
    own, ignores = run.encoder.attributes(aggregate), run.ignores
    return [f"{class_name(cls)}.{name}" for name in names if name not in own and not ignores(name)]


@cache
def _members(cls: type) -> list[str]:
    bases = [base for base in cls.__mro__ if base.__module__.partition(".")[0] in _LIBRARIES]
    taken = {"class_version", *(name for base in bases for name in vars(base))}
    return [
        name
        for name, value in class_attributes(cls, LabelRules()).items()
        if name not in taken and not name.startswith("_") and not name.isupper() and _is_state(value)
    ]


def _is_state(value: object) -> bool:
    return isinstance(value, property) or not (callable(value) or hasattr(value, "__get__"))
