"""Pick the core that encodes values: the compiled one if it was built, or else the one in Python.

The two give the same bytes and digests. The variable `LZREPLAY_CORE` forces either.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from lzreplay._encoding.cores import python as plain
from lzreplay._encoding.rules.rulebook import Rulebook
from lzreplay._encoding.rules.standpoint import Standpoint, View
from lzreplay.errors import ReplayUsageError

VARIABLE = "LZREPLAY_CORE"
LONG_RUN_S = 5
HOW_TO_BUILD = "Install a C compiler and Python's headers, and then reinstall lzreplay with --no-cache-dir."


class Tracker(Protocol):
    def changes(self, cells: Mapping[str, object], /) -> dict[str, bytes | None]:
        """The labels whose digest differs from the last call's, with None for those that are gone."""

    def disagreements(self) -> dict[str, object]:
        """The cells of the last call that the tracker would now digest otherwise than from scratch."""


class Core(Protocol):
    def look_from(self, view: View, /) -> None: ...
    def encode(self, value: object, /) -> bytes: ...
    def encode_records(self, records: Iterable[object], names: tuple[str, ...], /) -> bytes: ...
    def summarize(self, value: object, /) -> bytes: ...
    def tracker(self, key: bytes) -> Tracker: ...


CORES: dict[str, Callable[[Mapping[str, str], Rulebook, Standpoint], Core]] = {"python": plain.PlainCore}
fill_slots, pack_checkpoint, pack_if_plain = plain.fill_slots, plain.pack_checkpoint, plain.pack_if_plain
# Read once, since `prove` varies the environment. A bad value is an error at first use, not at import.
_wanted = os.environ.get(VARIABLE, "")
_missing = ""

if _wanted != "python":
    try:
        # With `from`, a missing extension would be reported as a circular import.
        import lzreplay._encoding._native as _native
        from lzreplay._encoding.cores import compiled
    except ImportError as error:
        _missing = str(error)
    else:
        CORES["c"] = compiled.CompiledCore
        pack_checkpoint, pack_if_plain = _native.pack_checkpoint, _native.pack_if_plain
        fill_slots = _native.fill_slots


def core_name() -> str:
    """The core in use: `c` or `python`."""
    if _wanted not in ("", "c", "python"):
        raise ReplayUsageError(f"{VARIABLE} must be c or python, not {_wanted!r}")
    if _wanted == "c" and "c" not in CORES:
        raise ReplayUsageError(
            f"{VARIABLE} is c, but the compiled core did not load: {_missing}. {HOW_TO_BUILD}"
        )
    return _wanted or ("c" if "c" in CORES else "python")


def slow_core_advice(elapsed_s: float) -> str | None:
    """What to tell a user whose run took this long, if the Python core did it and was not asked for."""
    if elapsed_s < LONG_RUN_S or _wanted or "c" in CORES:
        return None
    return (
        f"lzreplay is using its Python core, which is many times slower than the compiled one. {HOW_TO_BUILD}"
    )
