"""Rules for numpy and pandas, which are only touched once one of their values has turned up.

Since version 2, `dataframes` replaces most of those for pandas.
"""

import sys
from collections.abc import Callable
from typing import Any

from lzreplay._encoding.rules import standard, times
from lzreplay._encoding.wire.terms import Change, Form, Items, Refusal, Rule, record


def _elements(array: Any) -> Any:
    """In row-major order: little-endian bytes for numbers, and a list for the rest."""
    numpy, dtype = sys.modules["numpy"], array.dtype
    if dtype.names is not None:
        return Items([name, array[name]] for name in dtype.names)
    if dtype.kind in "OSTUV":
        return Items(array.ravel().tolist())
    if dtype.char in "gG" or dtype.kind not in "biufcmM":
        raise Refusal(array, f"{dtype} differs between platforms", "Convert it with astype('float64').")
    flat = array.astype(dtype.newbyteorder("<"), order="C").reshape(-1)
    if dtype.kind in "fc":
        flat = flat.view(flat.real.dtype)
        flat[numpy.isnan(flat)] = numpy.nan
    return (flat.view("u1") != 0 if dtype.kind == "b" else flat).tobytes()


def _dtype(dtype: Any) -> str:
    if dtype.names is not None:
        return "struct"
    name: str = dtype.kind if dtype.kind in "OT" else dtype.str[1:]
    return name


def _array(kind: str, change: Change, whole: bool = False) -> Rule:
    def describe(value: Any) -> Form:
        array = sys.modules["numpy"].asarray(value)
        return Form((kind, _dtype(array.dtype), Items(array.shape), _elements(array)))

    return Rule(describe, change, whole=whole)


def _dtype_value(dtype: Any) -> Form:
    if dtype.names is not None:
        return record("dtype", fields=[[name, dtype[name]] for name in dtype.names])
    return record("dtype", name=_dtype(dtype.base), shape=list(dtype.shape))


def _masked(array: Any) -> Form:
    # What lies under the mask is often whatever a calculation left there.
    mask = sys.modules["numpy"].ma.getmaskarray(array)
    return record("MaskedArray", filled=array.filled(), mask=mask)


def _column(values: Any) -> Any:
    """The values of a pandas Series or Index."""
    dtype = values.dtype
    if isinstance(dtype, sys.modules["numpy"].dtype):
        return values.to_numpy()
    if dtype.name == "category":
        return _categorical(values.array)
    return _extension(values)


def _extension(values: Any) -> Form:
    return record("ExtensionArray", dtype=str(values.dtype), items=Items(values))


def _categorical(values: Any) -> Form:
    return record(
        "Categorical", categories=values.categories, ordered=values.ordered, codes=values.codes.tolist()
    )


def describe_frame(frame: Any, column: Callable[[Any], Any] = _column) -> Form:
    data = Items(column(series) for _, series in frame.items())
    return record("DataFrame", attrs=frame.attrs, columns=frame.columns, data=data, index=frame.index)


def describe_series(series: Any, column: Callable[[Any], Any] = _column) -> Form:
    return record("Series", attrs=series.attrs, data=column(series), index=series.index, name=series.name)


def _timestamp(value: Any) -> Form:
    moment = times.DATETIME.describe(value.to_pydatetime(warn=False))
    return record("Timestamp", datetime=moment, nanosecond=value.nanosecond)


def _constant(name: str) -> Rule:
    return Rule(lambda _: Form(("constant", name)), Change.NEVER)


RULES = {
    "numpy.ndarray": _array("ndarray", Change.ANYHOW),
    "numpy.generic": _array("numpy_scalar", Change.NEVER, whole=True),
    # An element of a structured array is a view of that array.
    "numpy.void": _array("numpy_scalar", Change.ANYHOW, whole=True),
    "numpy.float64": Rule(float, Change.NEVER),
    "numpy.complex128": Rule(complex, Change.NEVER),
    "numpy.str_": standard.RULES["builtins.str"],
    "numpy.bytes_": standard.RULES["builtins.bytes"],
    "numpy.dtype": Rule(_dtype_value, whole=True),
    "numpy.MaskedArray": Rule(_masked, whole=True),
    "numpy.BitGenerator": Rule(lambda bits: record("BitGenerator", state=bits.state), whole=True),
    "numpy.Generator": standard.fields("Generator", "bit_generator"),
    "numpy.RandomState": Rule(lambda random: record("RandomState", state=random.get_state(legacy=False))),
    "pandas.Categorical": Rule(_categorical, whole=True),
    "pandas.DataFrame": Rule(describe_frame, whole=True),
    "pandas.ExtensionArray": Rule(_extension, whole=True),
    "pandas.Index": Rule(
        lambda index: record("Index", data=_column(index), names=list(index.names)), whole=True
    ),
    "pandas.Interval": standard.fields("Interval", "left", "right", "closed", change=Change.NEVER),
    "pandas.NAType": _constant("NA"),
    "pandas.NaTType": _constant("NaT"),
    "pandas.Period": standard.fields("Period", "freqstr", "ordinal", change=Change.NEVER),
    "pandas.Series": Rule(describe_series, whole=True),
    "pandas.Timedelta": Rule(lambda value: record("Timedelta", nanoseconds=value.value), Change.NEVER),
    "pandas.Timestamp": Rule(_timestamp, Change.NEVER),
}


def _masked_with_settings(array: Any) -> Form:
    form = _masked(array)
    form[2].update(fill_value=array.fill_value, hard_mask=bool(array.hardmask))
    return form


def _bits_with_children(bits: Any) -> Form:
    # The next child that it spawns depends on how many it has spawned.
    return record("BitGenerator", state=bits.state, spawned=getattr(bits.seed_seq, "n_children_spawned", 0))


# What numpy keeps on a masked array, so that a subclass's own attributes can be told from it.
MASKED_ATTRIBUTES = frozenset(
    {"_baseclass", "_basedict", "_fill_value", "_hardmask", "_isfield", "_mask", "_optinfo", "_sharedmask"}
)
SINCE_2 = {
    "numpy.BitGenerator": Rule(_bits_with_children, whole=True),
    "numpy.MaskedArray": Rule(_masked_with_settings, owns=MASKED_ATTRIBUTES),
    "numpy.MaskedConstant": _constant("masked"),
}
