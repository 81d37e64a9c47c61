"""Notice a change to an object that a live aggregate shares with its rebuild.

Comparing the two cannot show one: it is a class attribute, a default argument or a global, so
both sides have whatever any aggregate in this process has put there.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar, get_origin

from lzreplay import ReplayDivergence, ReplayEncodingError, canonical_bytes
from lzreplay.adapter import LabelRules

_CONTAINERS = (list, dict, set, bytearray)
_REMEDY = "give each aggregate a copy of its own. If this is a cache, annotate it as a ClassVar, or ignore it"


class SharedObjects:
    """Remembers each container as it was last seen."""

    def __init__(self) -> None:
        # By id. The container is kept, so that its id is not used again.
        self._seen: dict[int, tuple[object, bytes]] = {}

    def changes(self, objects: Mapping[str, object], place: ReplayDivergence) -> list[ReplayDivergence]:
        findings = []
        for label, shared in objects.items():
            if not isinstance(shared, _CONTAINERS):
                continue
            with suppress(ReplayEncodingError):
                now = canonical_bytes(shared)
                _, before = self._seen.get(id(shared), (shared, now))
                self._seen[id(shared)] = shared, now
                if now != before:
                    title = f"{label} is shared between aggregates, and has changed"
                    finding = replace(place, label=label, title=title, detail=_REMEDY)
                    findings.append(finding.with_values(before, now))
        return findings


def class_attributes(cls: type, rules: LabelRules) -> dict[str, object]:
    """Those that stand in for an instance's own, and so not a `ClassVar`."""
    constants = {name for owner in cls.__mro__ for name in _class_variables(owner)}
    return {
        name: value
        for owner in reversed(cls.__mro__)
        for name, value in vars(owner).items()
        if not name.startswith("__") and name not in constants and not rules.ignores(name)
    }


def _class_variables(cls: type) -> Iterator[str]:
    # From Python 3.14, reading annotations evaluates them.
    with suppress(NameError):
        for name, annotation in inspect.get_annotations(cls).items():
            if isinstance(annotation, str):
                if annotation.partition("[")[0].rpartition(".")[2] == "ClassVar":
                    yield name
            elif ClassVar in (annotation, get_origin(annotation)):
                yield name
