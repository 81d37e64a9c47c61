"""The encoding as one run uses it."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import TypeVar

from blake3 import blake3

from lzreplay._encoding.cores.choice import CORES, Core, core_name
from lzreplay._encoding.cores.tracker import CellTracker
from lzreplay._encoding.rules.definition import NO_NAMES
from lzreplay._encoding.rules.rulebook import CURRENT, RULEBOOKS, VERSION
from lzreplay._encoding.rules.signals import leave_out_slots
from lzreplay._encoding.rules.standpoint import NoStandpoint, Standpoint, View
from lzreplay._encoding.wire.terms import CONTENTS, Form, Refusal

_Result = TypeVar("_Result")


@cache
def _usual_core(standpoint: type[Standpoint] = Standpoint) -> Core:
    return CORES[core_name()](NO_NAMES, CURRENT, standpoint())


def self_contained_bytes(value: object) -> bytes:
    """Canonical bytes, for a value with no reference back, weak reference or sentinel in it."""
    return _usual_core(NoStandpoint).encode(value)


def canonical_bytes(value: object) -> bytes:
    """The same bytes for the same value, in every process and on every platform."""
    return _usual_core().encode(value)


def canonical_digest(value: object) -> str:
    """A hash of the value, in hexadecimal. It has no key, so a small value can be guessed from it."""
    return blake3(_usual_core().summarize(value)).hexdigest()


class Encoder:
    """`old_names` maps a class's present name to the name to encode it under.

    `version` is that of the digest scheme. Under its rules, `attributes` reads an object's state, and
    `encode` gives a value's canonical bytes. `encode_records(records, names)` gives those of the list of
    each record's named attributes, one record after another.
    """

    def __init__(self, old_names: Mapping[str, str] = NO_NAMES, version: int = VERSION) -> None:
        self._rules = rules = RULEBOOKS[version]
        self.standpoint = Standpoint()
        self._core = CORES[core_name()](dict(old_names), rules, self.standpoint)
        self.attributes, self.encode = rules.attributes, self._core.encode
        self.encode_records, self.describe = self._core.encode_records, rules.describe
        self.has_identity, self.is_machinery = rules.has_identity, rules.is_machinery

    def tracker(self, key: bytes) -> CellTracker:
        return CellTracker(self._core, key)

    def look_from(self, subject: object, *, by_attributes: bool) -> None:
        """From now on, encode values as the cells of this subject, which a reference back stops at.

        If they are its attributes, the loggers and locks inside them are left out and listed.
        """
        view = self.standpoint.view
        if subject is not view[0] or by_attributes is not view[1]:
            self._core.look_from(View(subject, by_attributes))
            if self.standpoint.home is None and subject is not None:
                self.standpoint.home = type(subject)

    def aside(self, read: Callable[[], _Result]) -> _Result:
        """Call `read`, which may look from another subject, and then look from the present one again."""
        view = self.standpoint.view
        try:
            return read()
        finally:
            self._core.look_from(view)

    def observed_attributes(self, subject: object) -> dict[str, object]:
        """Look from the subject, and give its attributes as cells, without its loggers and locks."""
        return self.cells_from(subject, self.attributes(subject))

    def cells_from(self, subject: object, cells: dict[str, object]) -> dict[str, object]:
        """The same for a subject that keeps its state in another way. It edits `cells` in place."""
        view = self.standpoint.view
        if subject is not view[0] or not view[1]:
            self.look_from(None if cells.get(CONTENTS) is subject else subject, by_attributes=True)
        if "lazily" in sys.modules:
            leave_out_slots(cells, self.standpoint)
        if not self._rules.ordinary.issuperset(map(type, cells.values())):
            for label, value in list(cells.items()):
                if self.is_machinery(value):
                    self.standpoint.leave_out(cells.pop(label), label, whole=True)
        return cells

    def object_form(self, value: object) -> Form | None:
        """A new description of a value that is encoded as its class name and its attributes."""
        with suppress(Refusal):
            if self._rules.plans[type(value)].layout and type(form := self.describe(value)) is Form:
                return form if form[0] == "object" else None
        return None


def observed_attributes(subject: object, encoder: Encoder) -> dict[str, object]:
    """The subject's attributes as cells. Loggers and locks are left out, and the report lists them.

    Until the next call, `encoder` writes a reference to this subject as such, and does not follow it.
    """
    return encoder.observed_attributes(subject)
