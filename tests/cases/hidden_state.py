"""Pairs of values whose rules changed in version 2. The verdicts are model-labelled.

Each is a name, two functions that make a value, and whether the values differ.
"""

import decimal
import functools
from datetime import datetime

import attrs
import msgspec
import numpy as np
import pandas as pd
from dateutil import rrule
from google.protobuf import any_pb2, struct_pb2
from packaging.version import Version

SAME, DIFFERENT = False, True
MONDAY = datetime(2024, 1, 1)


def after(make, use):
    def made():
        value = make()
        use(value)
        return value

    return made


class Stock:
    def __init__(self):
        self.skus, self.lines = ["mug"], [5]

    @functools.cached_property
    def on_hand(self):
        return dict.fromkeys(self.skus, 0)

    @functools.cached_property
    def total(self):
        return sum(self.lines)

    @functools.cached_property
    def tax(self):
        return self.total // 5

    @functools.cached_property
    def notes(self):
        return []


@attrs.define
class Slotted:
    lines: list = attrs.Factory(lambda: [5])

    @functools.cached_property
    def total(self):
        return sum(self.lines)


def stale(cls):
    return after(cls, lambda value: (value.total, value.lines.append(20)))


def fresh(cls):
    return after(cls, lambda value: (value.lines.append(20), value.total))


class Sku(msgspec.Struct, frozen=True, cache_hash=True):
    code: str = "mug"


class Ledger(pd.DataFrame):
    _metadata = ["currency"]  # noqa: RUF012


class Prices(pd.Series):
    _metadata = ["currency"]  # noqa: RUF012


class Reading(np.ma.MaskedArray):
    pass


def frame(cls=pd.DataFrame):
    return cls(np.array([[1], [2]], "i8"), columns=pd.Index([7], dtype="i8"))


def having(make, **attributes):
    return after(make, lambda value: [setattr(value, *pair) for pair in attributes.items()])


def days(freq):
    return pd.date_range("2024-01-03", periods=3, freq=freq, unit="s")


def zoned(zone):
    return pd.Series(days("D").tz_localize(zone))


def weekly(**options):
    return rrule.rrule(rrule.WEEKLY, MONDAY, count=3, **options)


def on_days(*numbers):
    return after(rrule.rruleset, lambda dates: [dates.rdate(MONDAY.replace(day=day)) for day in numbers])


def packed(*keys):
    """Serializations that are joined merge, which fixes the order of the map's entries."""
    parts = [struct_pb2.Struct(fields={key: struct_pb2.Value(bool_value=True)}) for key in keys]
    value = b"".join(part.SerializeToString() for part in parts)
    return any_pb2.Any(type_url="type.googleapis.com/google.protobuf.Struct", value=value)


def masked(**options):
    return np.ma.array(np.array([1, 2], "i8"), **options)


def generator():
    return np.random.Generator(np.random.PCG64(1))


def categories(*numbers):
    return pd.CategoricalDtype(pd.Index(numbers, dtype="i8"))


P = functools.partial
PAIRS = [
    ("cache_changed", after(Stock, lambda stock: stock.on_hand.update(mug=5)), Stock, DIFFERENT),
    ("cache_assigned", having(Stock, total=6), Stock, DIFFERENT),
    ("cache_stale", stale(Stock), fresh(Stock), DIFFERENT),
    ("cache_filled", after(Stock, lambda stock: (stock.on_hand, stock.tax, stock.notes)), Stock, SAME),
    ("cache_filled_from_a_stale_one", after(stale(Stock), lambda stock: stock.tax), stale(Stock), SAME),
    ("cache_of_no_attribute", after(Stock, lambda stock: stock.notes.append(1)), Stock, DIFFERENT),
    ("cache_stale_in_a_slot", stale(Slotted), fresh(Slotted), DIFFERENT),
    ("cache_filled_in_a_slot", fresh(Slotted), lambda: Slotted([5, 20]), SAME),
    ("msgspec_cached_hash", Sku, after(Sku, hash), SAME),
    ("frame_subclass", P(frame, Ledger), frame, DIFFERENT),
    ("frame_metadata", *(having(P(frame, Ledger), currency=code) for code in ("EUR", "USD")), DIFFERENT),
    ("frame_attribute", having(frame, source="till"), frame, DIFFERENT),
    ("frame_attrs", having(frame, attrs={"unit": "cents"}), frame, DIFFERENT),
    ("frame_flags", lambda: frame().set_flags(allows_duplicate_labels=False), frame, DIFFERENT),
    ("frame_used", after(frame, lambda used: (used[7], used.plot, used.sum(), repr(used))), frame, SAME),
    ("series_metadata", *(having(P(Prices, [1.0]), currency=code) for code in ("EUR", "USD")), DIFFERENT),
    ("series_accessor", after(P(zoned, "UTC"), lambda used: used.dt.day), P(zoned, "UTC"), SAME),
    ("series_zone_library", P(zoned, "dateutil/Europe/Oslo"), P(zoned, "Europe/Oslo"), SAME),
    ("index_freq", P(days, "D"), P(days, "B"), DIFFERENT),
    ("index_without_freq", P(days, "D"), lambda: pd.DatetimeIndex(days("D").to_numpy()), DIFFERENT),
    ("index_holidays", *(P(days, pd.offsets.CDay(holidays=[f"2024-0{n}-01"])) for n in (2, 3)), DIFFERENT),
    ("timestamp_unit", *(P(pd.Timestamp(MONDAY).as_unit, unit) for unit in ("s", "ms")), DIFFERENT),
    ("timedelta_unit", *(P(pd.Timedelta(days=1).as_unit, unit) for unit in ("s", "ms")), DIFFERENT),
    ("dtype_used", after(pd.Int64Dtype, lambda used: (used.kind, used.itemsize)), pd.Int64Dtype, SAME),
    ("dtype_hashed", after(P(categories, 1, 2), hash), P(categories, 1, 2), SAME),
    ("dtype_categories", P(categories, 1, 2), P(categories, 1, 3), DIFFERENT),
    ("masked_fill_value", P(masked, fill_value=0), masked, DIFFERENT),
    ("masked_hard", P(masked, hard_mask=True), masked, DIFFERENT),
    ("masked_subclass", *(having(lambda: masked().view(Reading), unit=u) for u in "CF"), DIFFERENT),
    ("generator_spawned", after(generator, lambda used: used.spawn(1)), generator, DIFFERENT),
    ("rrule_counted", after(weekly, rrule.rrule.count), weekly, SAME),
    ("rrule_cached", after(P(weekly, cache=True), list), P(weekly, cache=True), SAME),
    ("rrule_interval", P(weekly, interval=2), weekly, DIFFERENT),
    ("rruleset_iterated", after(on_days(9, 2), list), on_days(9, 2), SAME),
    ("rruleset_dates", on_days(9, 2), on_days(9, 3), DIFFERENT),
    ("any_map_order", P(packed, "a", "b"), P(packed, "b", "a"), SAME),
    ("any_content", P(packed, "a", "b"), P(packed, "a", "c"), DIFFERENT),
    ("version_compared", after(P(Version, "1.2"), hash), P(Version, "1.2"), SAME),
    ("decimal_traps", P(decimal.Context, traps=[decimal.Inexact]), P(decimal.Context, traps=[]), DIFFERENT),
]
