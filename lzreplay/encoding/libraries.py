"""Rules for other libraries. A library is only touched once one of its values has turned up."""

import sys
from typing import Any

from blake3 import blake3

from lzreplay.encoding.forms import Change, Form, Refusal, Rule
from lzreplay.encoding.standard import RULES as STANDARD


def _elements(array: Any) -> Any:
    """In row-major order: little-endian bytes for numbers, and a list for the rest."""
    numpy, dtype = sys.modules["numpy"], array.dtype
    if dtype.names is not None:
        return [[name, array[name]] for name in dtype.names]
    if dtype.kind in "OSTUV":
        return array.ravel().tolist()
    if dtype.char in "gG" or dtype.kind not in "biufcmM":
        raise Refusal(array, f"{dtype} differs between platforms", "Convert it with astype('float64').")
    flat = array.astype(dtype.newbyteorder("<"), order="C").reshape(-1)
    if dtype.kind in "fc":
        flat = flat.view(flat.real.dtype)
        flat[numpy.isnan(flat)] = numpy.nan
    return (flat != 0 if dtype.kind == "b" else flat).tobytes()


def _dtype(dtype: Any) -> str:
    return "struct" if dtype.names is not None else "T" if dtype.kind == "T" else dtype.str[1:]


def _ndarray(value: Any) -> Form:
    array = sys.modules["numpy"].asarray(value)
    return Form(("ndarray", _dtype(array.dtype), list(array.shape), _elements(array)))


def _numpy_scalar(value: Any) -> Form:
    array = sys.modules["numpy"].asarray(value)
    return Form(("numpy_scalar", _dtype(array.dtype), [], _elements(array)))


def _secret(secret: Any) -> Form:
    from lzreplay.encoding.definition import canonical_bytes

    # Canonical bytes are stored by --values, so they must not hold the secret itself.
    return Form(("secret", blake3(canonical_bytes(secret.get_secret_value())).digest()))


SECRET = Rule(_secret, owns=frozenset({"_secret_value"}))

RULES = {
    "numpy.ndarray": Rule(_ndarray),
    "numpy.generic": Rule(_numpy_scalar, whole=True),
    "numpy.float64": Rule(float, Change.NEVER),
    "numpy.complex128": Rule(complex, Change.NEVER),
    "numpy.str_": STANDARD["builtins.str"],
    "numpy.bytes_": STANDARD["builtins.bytes"],
    "pydantic.SecretStr": SECRET,
    "pydantic.SecretBytes": SECRET,
    "pydantic.Secret": SECRET,
}
