"""The workflow classes that a subject stands for."""

from typing import Any


def as_list(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set | frozenset) else [given]


def definition(cls: type) -> Any:
    """What `@workflow.defn` has left on the class, if anything."""
    return getattr(cls, "__temporal_workflow_definition", None)


def is_workflow(candidate: object) -> bool:
    return isinstance(candidate, type) and definition(candidate) is not None


def names_workflows(subject: object) -> bool:
    return any(map(is_workflow, as_list(subject)))
