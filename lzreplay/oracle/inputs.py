"""Read what `corpus add` is given."""

import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from lzreplay.json_documents import MAX_DOCUMENT_BYTES, parse_json
from lzreplay.oracle.documents import Identifier, Submission, convert, read_bytes


class Inputs(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Any fixture is one too, so one that came with a bug report can be added as it is."""

    submissions: tuple[Submission, ...]
    config: dict[str, Any] = msgspec.field(default_factory=dict)
    campaign_version: Identifier | None = None
    name: str | None = None
    captured_under: str | None = None


def read_inputs(source: str) -> Inputs:
    """`source` is a path, or `-` for standard input."""
    if source == "-":
        data, where = sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1), "standard input"
    else:
        data, where = read_bytes(Path(source)), source
    parsed = parse_json(data, where)
    if isinstance(parsed, list):
        return Inputs(convert(parsed, tuple[Submission, ...], where))
    return convert(parsed, Inputs, where)


def parse_config(text: str) -> dict[str, Any]:
    return convert(parse_json(os.fsencode(text), "--config"), dict[str, Any], "--config")
