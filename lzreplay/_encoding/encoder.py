"""The encoding as one run uses it."""

from collections.abc import Mapping
from functools import cache

from blake3 import blake3

from lzreplay._encoding.cores.choice import CORES, Core, core_name
from lzreplay._encoding.cores.tracker import CellTracker
from lzreplay._encoding.rules.definition import NO_NAMES
from lzreplay._encoding.rules.rulebook import CURRENT, RULEBOOKS, VERSION


@cache
def _usual_core() -> Core:
    return CORES[core_name()](NO_NAMES, CURRENT)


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
        rules = RULEBOOKS[version]
        self._core = CORES[core_name()](dict(old_names), rules)
        self.attributes, self.encode = rules.attributes, self._core.encode
        self.encode_records, self.describe = self._core.encode_records, rules.describe

    def tracker(self, key: bytes) -> CellTracker:
        return CellTracker(self._core, key)
