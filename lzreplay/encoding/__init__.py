"""From a value to canonical bytes to a digest, and from two encodings to where they differ."""

from lzreplay.encoding.core import core_name, pack_checkpoint, pack_if_plain, slow_core_advice
from lzreplay.encoding.definition import DIGEST_BYTES, SCHEMES, cell_digest
from lzreplay.encoding.difference import Difference, first_difference
from lzreplay.encoding.encoder import Encoder, canonical_bytes, canonical_digest
from lzreplay.encoding.registry import register_encoder, register_name
from lzreplay.encoding.rendering import render
from lzreplay.encoding.rules import VERSION, attributes
from lzreplay.encoding.tracker import CellTracker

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
    "first_difference",
    "pack_checkpoint",
    "pack_if_plain",
    "register_encoder",
    "register_name",
    "render",
    "slow_core_advice",
]
