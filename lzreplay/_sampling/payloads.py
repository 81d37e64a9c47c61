"""Tally the shapes, values and extremes of payloads, in memory that does not grow with their number.

Tallies merge to the same result in any grouping. Whether a field has few values, and whether a
mapping's keys are data, is settled only once the whole source is in.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from blake3 import blake3

from lzreplay._sampling.features import ENTRY, ITEM, Feature, Witness, keep_best
from lzreplay._sampling.forms import of_date, of_list, of_number, of_numeral, of_text

# The most values that are still few. There are about 250 countries, and 50 numbers are rather a quantity.
_MOST = {"text": 300, "number": 50, "keys": 300}
# So few are covered even if none recurs.
_HANDFUL = 10
_FIELDS_OF_ANY_RECORD = 32
_LONGEST_TEXT_KEPT = 64
_DEEPEST = 16
_LONGEST_ARGUMENT_LIST = 8
# A billion values in random order set about 42 records.
_RECORDS_OF_A_COUNTER = 64
# JSON and CSV spell decimals and dates as text.
_QUANTITY = re.compile(r"(-?[0-9]{1,40}(\.[0-9]{1,40})?)\Z|[0-9]{4}-[0-9]{2}-[0-9]{2}(?:\Z|[T ])").match


class _Values:
    """The distinct values of a field, or None once they are too many."""

    __slots__ = ("best", "is_shared", "sightings")

    def __init__(self) -> None:
        self.best: dict[Hashable, Witness] | None = {}
        self.sightings, self.is_shared = 0, False

    def add(self, value: Hashable, witness: Witness, most: int) -> None:
        if (best := self.best) is None:
            return
        self.sightings += 1
        if (earlier := best.setdefault(value, witness)) != witness:
            self.is_shared = True
            if witness < earlier:
                best[value] = witness
        elif len(best) > most:
            self.best = None

    def absorb(self, other: "_Values", most: int) -> None:
        if other.best is None:
            self.best = None
        sightings = self.sightings + other.sightings
        for value, witness in (other.best or {}).items():
            self.add(value, witness, most)
        self.sightings, self.is_shared = sightings, self.is_shared or other.is_shared

    @property
    def are_few(self) -> bool:
        """In a small source even ids are not many, but they do not recur from one stream to another."""
        if self.best is None:
            return False
        return len(self.best) <= _HANDFUL or (self.is_shared and self.sightings >= 2 * len(self.best))


class _Range:
    """The least and the greatest value. `records` counts their changes, and `calm` the values since one."""

    __slots__ = ("calm", "high", "high_at", "low", "low_at", "records")

    def __init__(self, value: Any, witness: Witness) -> None:
        self.low = self.high = value
        self.low_at = self.high_at = witness
        self.records = self.calm = 0

    def add(self, value: Any, witness: Witness) -> None:
        self.calm += 1
        if value <= self.low and (value < self.low or witness < self.low_at):
            self.low, self.low_at, self.records, self.calm = value, witness, self.records + 1, 0
        if value >= self.high and (value > self.high or witness < self.high_at):
            self.high, self.high_at, self.records, self.calm = value, witness, self.records + 1, 0


class Place:
    """What was seen at one place in the payloads of one type of event."""

    __slots__ = ("forms", "has_few_keys", "members", "ranges", "sightings", "types", "values", "widest")

    def __init__(self) -> None:
        self.types: dict[str, Witness] = {}
        self.forms: dict[str, Witness] = {}
        self.values: dict[str, _Values] = defaultdict(_Values)
        self.ranges: dict[str, _Range] = {}
        # If it has `ENTRY`, the keys are data, and that one member stands for them all.
        self.members: dict[Hashable, Place] = defaultdict(Place)
        self.sightings = self.widest = 0
        self.has_few_keys = False

    def add(self, value: Any, witness: Witness, within: tuple[int, ...] = ()) -> None:
        """`within` has the ids of the containers around the value."""
        self.sightings += 1
        cls = type(value)
        name = str(value) if cls is bool else cls.__name__
        if cls is str:
            self._add_text(value, witness, within)
        elif value is None or cls is bool:
            pass
        elif isinstance(value, Enum | UUID):
            self.values["text"].add(str(value), witness, _MOST["text"])
        elif isinstance(value, int | float | Decimal):
            name += self._add_number(value, witness)
        elif id(value) not in within and len(within) < _DEEPEST:
            self._add_other(value, witness, (*within, id(value)))
        if witness < self.types.setdefault(name, witness):
            self.types[name] = witness

    def absorb(self, other: "Place") -> None:
        """Nothing of `other` is shared afterwards."""
        keep_best(self.types, other.types.items())
        keep_best(self.forms, other.forms.items())
        self.sightings, self.widest = self.sightings + other.sightings, max(self.widest, other.widest)
        for name, values in other.values.items():
            self.values[name].absorb(values, _MOST[name])
        for name, theirs in other.ranges.items():
            ours = self.ranges.setdefault(name, _Range(theirs.low, theirs.low_at))
            records = max((ours.records, ours.calm), (theirs.records, theirs.calm))
            ours.add(theirs.low, theirs.low_at)
            ours.add(theirs.high, theirs.high_at)
            ours.records, ours.calm = records
        for key, member in other.members.items():
            self.members[key].absorb(member)
        if ENTRY in self.members or len(self.members.keys() - {ITEM}) > _MOST["keys"]:
            self._take_keys_as_data()

    def settle(self, *, is_one_log: bool) -> Iterator[tuple[Hashable, ...]]:
        """Decide what counts as a feature here and below. Yields the paths of counters and clocks.

        In one log, no prefix has the extreme of such a field, so it is not asked for.
        """
        keyed = [member for key, member in self.members.items() if key not in (ITEM, ENTRY)]
        if len(keyed) > max(_FIELDS_OF_ANY_RECORD, 2 * self.widest):
            self.has_few_keys = sum(member.sightings for member in keyed) >= 10 * len(keyed)
            self._take_keys_as_data()
        self.values = {name: values for name, values in self.values.items() if values.are_few}
        for name, one in list(self.ranges.items()):
            # A field's shape already covers a constant, and the number of a record's fields.
            if one.low == one.high or (name == "length" and "keys" in self.values and len(self.types) == 1):
                del self.ranges[name]
            elif is_one_log and one.records > _RECORDS_OF_A_COUNTER and 4 * one.calm < self.sightings:
                del self.ranges[name]
                yield ()
        for key, member in self.members.items():
            yield from ((key, *path) for path in member.settle(is_one_log=is_one_log))

    def features(
        self, whole: "Place", event: str, path: tuple[Hashable, ...] = ()
    ) -> Iterator[tuple[Feature, Witness]]:
        """Those of this tally, where `whole` is the settled tally of the source."""
        for name, witness in self.types.items():
            yield Feature("shape", event, path, name), witness
        for name, witness in self.forms.items():
            yield Feature("shape", event, path, ("form", name)), witness
        for name in self.values.keys() & whole.values.keys():
            for value, witness in (self.values[name].best or {}).items():
                yield Feature("shape" if name == "keys" else "value", event, path, value), witness
        for name in self.ranges.keys() & whole.ranges.keys():
            ours, theirs = self.ranges[name], whole.ranges[name]
            if ours.low <= theirs.low:
                yield Feature("extreme", event, path, (name, "low")), ours.low_at
            if ours.high >= theirs.high:
                yield Feature("extreme", event, path, (name, "high")), ours.high_at
        for key, member in self.members.items():
            if whole.has_few_keys and key != ITEM:
                yield Feature("value", event, path, ("key", key)), min(member.types.values())
            step = ENTRY if ENTRY in whole.members and key != ITEM else key
            if step in whole.members:
                yield from member.features(whole.members[step], event, (*path, step))

    def _add_text(self, text: str, witness: Witness, within: tuple[int, ...]) -> None:
        if text.startswith(("{", "[")) and len(within) < _DEEPEST:
            with suppress(ValueError, RecursionError):
                self._add_other(json.loads(text), witness, (*within, id(text)))
                self._add_forms(["JSON"], witness)
                return
        self._measure("length", len(text), witness)
        if not (quantity := _QUANTITY(text)) or (quantity[1] and not quantity[2]):
            is_long = len(text) > _LONGEST_TEXT_KEPT
            kept = blake3(text.encode(errors="replace")).digest() if is_long else text
            self.values["text"].add(kept, witness, _MOST["text"])
        else:
            self.values["number"].add(text, witness, _MOST["number"])
        if quantity and quantity[1]:
            self._measure("numeral", number := Decimal(text), witness)
            self._add_forms(of_numeral(text, number), witness)
        elif quantity:
            self._measure("date", text, witness)
            self._add_forms(of_date(text), witness)
        else:
            self._add_forms(of_text(text), witness)

    def _add_forms(self, names: Iterable[str], witness: Witness) -> None:
        known = self.forms
        for name in names:
            if witness < known.setdefault(name, witness):
                known[name] = witness

    def _add_number(self, number: float | Decimal, witness: Witness) -> str:
        """Returns what sets it apart from others of its type."""
        if isinstance(number, Decimal):
            if not number.is_finite():
                return f" {number}"
        elif isinstance(number, float):
            if not math.isfinite(number := float(number)):
                return f" {number}"
        else:
            number = int(number)
        self.values["number"].add(number, witness, _MOST["number"])
        if not isinstance(number, int):
            self._add_forms(of_number(number), witness)
        # A Decimal may refuse to be compared with a float.
        self._measure("decimal" if isinstance(number, Decimal) else "number", number, witness)
        return "" if number > 0 else " below zero" if number else " zero"

    def _add_other(self, value: Any, witness: Witness, within: tuple[int, ...]) -> None:
        if isinstance(value, Mapping):
            self._add_members(value, witness, within)
        elif isinstance(value, list | tuple | set | frozenset):
            self._measure("length", len(value), witness)
            self._add_forms(of_list(value), witness)
            # Each position of such a row has a meaning of its own.
            is_row = isinstance(value, tuple) or (isinstance(value, list) and len(within) == 1)
            for position, member in enumerate(value):
                key = position if is_row and len(value) <= _LONGEST_ARGUMENT_LIST else ITEM
                self.members[key].add(member, witness, within)
        elif isinstance(value, date | time):
            moment = value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value
            self._measure("date", text := moment.isoformat(), witness)
            if isinstance(value, datetime):
                self._add_forms(of_date(value.isoformat()), witness)
            self.values["number"].add(text, witness, _MOST["number"])
        elif isinstance(value, timedelta):
            self._add_number(value.total_seconds(), witness)
        elif isinstance(value, str):
            self._add_text(str.__str__(value), witness, within)
        elif isinstance(value, bytes | bytearray):
            self._measure("length", len(value), witness)
        else:
            slots = (name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()))
            fields = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
            self._add_members(fields | dict(getattr(value, "__dict__", {})), witness, within)

    def _add_members(self, given: Mapping[Any, Any], witness: Witness, within: tuple[int, ...]) -> None:
        members = self.members
        self._measure("length", len(given), witness)
        if ENTRY in members:
            for member in given.values():
                members[ENTRY].add(member, witness, within)
            return
        self.widest = max(self.widest, len(given))
        self.values["keys"].add(frozenset(map(str, given)), witness, _MOST["keys"])
        for key, member in given.items():
            members[str(key)].add(member, witness, within)
        if len(members) - (ITEM in members) > _MOST["keys"]:
            self._take_keys_as_data()

    def _take_keys_as_data(self) -> None:
        self.values.pop("keys", None)
        for key in self.members.keys() - {ITEM, ENTRY}:
            self.members[ENTRY].absorb(self.members.pop(key))

    def _measure(self, name: str, value: Any, witness: Witness) -> None:
        if known := self.ranges.get(name):
            known.add(value, witness)
        else:
            self.ranges[name] = _Range(value, witness)
