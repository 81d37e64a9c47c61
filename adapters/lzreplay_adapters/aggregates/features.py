"""What a sample should cover of a store: its events as stored, their versions, and snapshots."""

from collections.abc import Iterable, Iterator
from typing import Any

from lzreplay import ReplayEvent
from lzreplay_adapters.aggregates.codec import Codec, RowEvent

# Every event has another, and the newest would always be an extreme.
_INCIDENTAL = ("timestamp", "originator_id", "originator_version")


def event_features(codec: Codec, entries: Iterable[RowEvent]) -> Iterator[ReplayEvent | str]:
    for entry in entries:
        fields = _fields(codec, entry)
        yield ReplayEvent(entry.seq, entry.name, fields)
        yield f"{entry.row[2]} at version {_version(fields)}"


def snapshot_features(codec: Codec, snapshots: Iterable[RowEvent], last_seq: int) -> Iterator[str]:
    for entry in snapshots:
        fields = _fields(codec, entry)
        state = fields["state"] if isinstance(fields.get("state"), dict) else {}
        snapshot = f"a snapshot of {fields.get('topic', entry.name)} at version {_version(state)}"
        yield f"{snapshot}, with {'events' if entry.seq < last_seq else 'no event'} after it"
        yield f"{snapshot}, with the attributes {' '.join(sorted(map(str, state)))}"


def _fields(codec: Codec, entry: RowEvent) -> dict[str, Any]:
    fields = codec.stored_fields(entry)
    for name in _INCIDENTAL:
        fields.pop(name, None)
    return fields


def _version(fields: dict[str, Any]) -> int:
    return version if type(version := fields.get("class_version")) is int else 1
