"""From a value to canonical bytes to a digest, and from two encodings to where they differ."""

from lzreplay._encoding.cores.choice import (
    core_name,
    fill_slots,
    pack_checkpoint,
    pack_if_plain,
    slow_core_advice,
)
from lzreplay._encoding.cores.tracker import CellTracker
from lzreplay._encoding.encoder import Encoder, canonical_bytes, canonical_digest, observed_attributes
from lzreplay._encoding.reading.difference import Difference, first_difference
from lzreplay._encoding.reading.rendering import render
from lzreplay._encoding.rules.definition import DIGEST_BYTES, SCHEMES, cell_digest
from lzreplay._encoding.rules.registry import register_encoder, register_name
from lzreplay._encoding.rules.rulebook import VERSION, attributes

__all__ = [
    "DIGEST_BYTES",
    "SCHEMES",
    "VERSION",
    "CellTracker",
    "Difference",
    "Encoder",
    "attributes",
    "canonical_bytes",
    "canonical_digest",
    "cell_digest",
    "core_name",
    "fill_slots",
    "first_difference",
    "observed_attributes",
    "pack_checkpoint",
    "pack_if_plain",
    "register_encoder",
    "register_name",
    "render",
    "slow_core_advice",
]
