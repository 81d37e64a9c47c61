"""Rules for pandas, since version 2. They are only touched once one of its values has turned up."""

import sys
from collections.abc import Callable
from typing import Any

from lzreplay._encoding.rules import arrays, times
from lzreplay._encoding.rules.registry import name_of
from lzreplay._encoding.wire.terms import CONTENTS, Change, Fields, Form, Items, Rule, record

# Beside the names that pandas lists as internal, these hold what the description reads in other ways.
OWN_ATTRIBUTES = frozenset({"_attrs", "_flags", "_name"})


def _is_from_pandas(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "pandas"


def _column(values: Any) -> Any:
    """The values of a Series or an Index."""
    if isinstance(values.dtype, sys.modules["numpy"].dtype):
        return values.to_numpy()
    return values.array


def _extension(values: Any) -> Form:
    return record("ExtensionArray", dtype=values.dtype, items=Items(values))


def _dtype(dtype: Any) -> Form:
    if not _is_from_pandas(type(dtype)):
        parameters = Fields((name, getattr(dtype, name)) for name in dtype._metadata)
        return Form(("object", name_of(type(dtype)), parameters))
    if dtype.name == "category":
        return record("CategoricalDtype", categories=dtype.categories, ordered=dtype.ordered)
    # The text of such a dtype may hold the path of its zone's file.
    if isinstance(dtype, sys.modules["pandas"].DatetimeTZDtype):
        return record("DatetimeTZDtype", unit=dtype.unit, tz=dtype.tz)
    return record("ExtensionDtype", name=str(dtype))


def _with_additions(describe: Callable[[Any, Callable[[Any], Any]], Form]) -> Rule:
    """A frame or a series, with what a subclass, `_metadata` or an assignment has added to it."""

    def describe_all(value: Any) -> Form:
        cls = type(value)
        base: Any = next(filter(_is_from_pandas, cls.__mro__))
        # An accessor, such as `plot`, may cache itself on the instance.
        own = OWN_ATTRIBUTES.union(base._internal_names_set, value._accessors, ["plot"])
        added = Fields((name, part) for name, part in vars(value).items() if name not in own)
        for name in cls._metadata:
            if name not in own and hasattr(cls, name):
                added[name] = getattr(value, name)
        if not value.flags.allows_duplicate_labels:
            added["allows_duplicate_labels"] = False
        if cls is base and not added:
            return describe(value, _column)
        added[CONTENTS] = describe(value, _column)
        return Form(("object", name_of(cls), added))

    return Rule(describe_all, whole=True)


def _index(index: Any) -> Form:
    further = {}
    if (freq := getattr(index, "freq", None)) is not None:
        further["freq"] = freq
    if isinstance(index, sys.modules["pandas"].MultiIndex):
        # Its tuples do not show the dtype of a level.
        further["dtypes"] = [level.dtype for level in index.levels]
    return record("Index", data=_column(index), names=list(index.names), **further)


def _offset(offset: Any) -> Form:
    # A calendar is made from the holidays and the week mask, which are there too.
    options = {name: part for name, part in offset.kwds.items() if name != "calendar"}
    return record(
        "DateOffset", kind=name_of(type(offset)), n=offset.n, normalize=offset.normalize, kwds=options
    )


def _timestamp(value: Any) -> Form:
    moment = times.DATETIME.describe(value.to_pydatetime(warn=False))
    return record("Timestamp", datetime=moment, nanosecond=value.nanosecond, unit=value.unit)


def _timedelta(value: Any) -> Form:
    return record("Timedelta", count=int(value.to_timedelta64().view("i8")), unit=value.unit)


RULES = {
    "pandas.BaseOffset": Rule(_offset, whole=True),
    "pandas.DataFrame": _with_additions(arrays.describe_frame),
    "pandas.ExtensionArray": Rule(_extension, whole=True),
    "pandas.ExtensionDtype": Rule(_dtype, whole=True),
    "pandas.Index": Rule(_index, whole=True),
    "pandas.Series": _with_additions(arrays.describe_series),
    "pandas.Timedelta": Rule(_timedelta, Change.NEVER),
    "pandas.Timestamp": Rule(_timestamp, Change.NEVER),
}
