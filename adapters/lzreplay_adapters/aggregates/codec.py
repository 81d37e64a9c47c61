"""From a stored row to what the log digest covers, and on to the application's own event.

The digest covers the id, version, topic and state, after decrypting and decompressing but before
decoding. So a new key or compressor leaves it alone, and so does a new upcaster.
"""

from __future__ import annotations

import copy
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from uuid import UUID

import msgpack
import msgspec
from eventsourcing.compressor import ZlibCompressor
from eventsourcing.persistence import JSONTranscoder, Mapper, StoredEvent
from eventsourcing.utils import resolve_topic

from lzreplay import ReplayEvent, ReplaySourceError
from lzreplay.adapter import class_name
from lzreplay_adapters.aggregates.library import MAPPER_TYPES_IDS, cause_in_mapper
from lzreplay_adapters.aggregates.stores import POSITIONS_PER_FILE, Row, Store, is_uuid, stream_id

MAX_DECOMPRESSED_BYTES = 256 * 2**20


class RowEvent(ReplayEvent):
    """`payload` is [stream id, version, topic, plain state].

    One is made for each row at each reading, so it does without the freezing, which triples the cost.
    """

    __slots__ = ("row",)
    __setattr__, __delattr__ = object.__setattr__, object.__delattr__

    def __init__(self: Any, seq: int, name: str, payload: list[Any], row: Row) -> None:
        self.seq, self.name, self.payload, self.row = seq, name, payload, row


class Codec:
    def __init__(self, mapper: Mapper[Any], store: Store) -> None:
        self._mapper, self._store = mapper, store
        self._cipher = getattr(mapper, "cipher", None)
        self._decompress = _decompressor(getattr(mapper, "compressor", None))
        self._is_sealed = bool(self._cipher or self._decompress)
        # A mapper of the user's own may seal some events only, so it is given them as they are stored.
        self.is_standard = type(mapper).to_domain_event is Mapper.to_domain_event
        self._decoder = copy.copy(mapper)
        if self.is_standard:
            self._decoder.cipher = self._decoder.compressor = None
        self._is_json = self.is_standard and type(mapper.transcoder).decode is JSONTranscoder.decode
        self._keeps_text = store.text_ids or (MAPPER_TYPES_IDS and self.is_standard)
        self._last_id: tuple[str | None, UUID | str] = None, ""

    def entries(self, rows: Iterable[Row], stream: str | None) -> Iterator[RowEvent]:
        """Numbered by version within a `stream`, and by position without one."""
        for row in rows:
            key, version, topic, state, position = row
            if not (type(version) is int and version >= 0 and type(topic) is str and topic):
                raise _unreadable(row, "lacks a topic, or a version that is a whole number")
            if type(state) is not bytes:
                state = _as_bytes(row)
            if self._is_sealed or not (state[:2] == b'{"' and state.isascii()):
                state = self._plain_state(row, state)
            payload = [stream or stream_id(str(key)), version, topic, state]
            if stream is None and self._store.is_of_folder:
                position %= POSITIONS_PER_FILE
            yield RowEvent(position if stream is None else version, event_name(topic), payload, row)

    def decrypts(self, sample: Iterable[Row]) -> bool:
        """Whether there is a cipher, or a mapper of the user's own that alone can read one of these rows."""
        states = (row[3] for row in sample if type(row[3]) is bytes)
        return bool(self._cipher) or (not self._decompress and not all(map(self._is_readable, states)))

    def decode(self, entry: Any) -> Any:
        """A new domain event. This runs the user's transcodings and upcasters."""
        _, version, topic, state = entry.payload
        id = self.originator_id(entry.row[0])
        stored = StoredEvent(id, version, topic, state if self.is_standard else entry.row[3])
        try:
            return self._decoder.to_domain_event(stored)
        except Exception as error:
            if self._is_json and not _parses(json.loads, state):
                raise _unreadable(entry.row, "is damaged: its state is not JSON") from None
            # The cause names the user's line, and reads alike in every stream.
            raise cause_in_mapper(error) from None

    def stored_fields(self, entry: Any) -> dict[str, Any]:
        """A new mapping of what the state holds, before any upcaster where the mapper allows that."""
        readers: tuple[Callable[[bytes], Any], ...] = (
            msgspec.json.decode,
            self._mapper.transcoder.decode,
            lambda _: {"event": self.decode(entry)},
        )
        for read in readers:
            try:
                return dict(read(entry.payload[3]))
            except Exception:  # The replay reports an event that nothing can decode.
                continue
        return {}

    def aggregate_class_name(self, first: Row) -> str | None:
        """The name of the class that a stream's first event says it creates, even if that class is gone."""
        topic = None
        with suppress(Exception):
            entry = next(self.entries([first], None))
            with suppress(Exception):
                topic = json.loads(entry.payload[3])["originator_topic"]
            topic = self.decode(entry).originator_topic
            return class_name(resolve_topic(topic))
        return event_name(topic) if isinstance(topic, str) else None

    def originator_id(self, key: str) -> UUID | str:
        if key != self._last_id[0]:
            id = key.partition("/")[2] if self._store.is_of_folder else key
            self._last_id = key, id if self._keeps_text or not is_uuid(stream_id(str(id))) else UUID(id)
        return self._last_id[1]

    def _plain_state(self, row: Row, state: bytes) -> bytes:
        try:
            plain = self._unseal(row, state)
            if self._is_readable(plain):
                return plain
            raise _unreadable(
                row,
                "is encrypted, compressed or damaged. Set CIPHER_KEY, CIPHER_TOPIC and COMPRESSOR_TOPIC "
                "as they are where the application runs",
            )
        except ReplaySourceError:
            stored = StoredEvent(self.originator_id(row[0]), row[1], row[2], state)
            if not self.is_standard and _parses(self._mapper.to_domain_event, stored):
                return state
            raise

    def _unseal(self, row: Row, state: bytes) -> bytes:
        try:
            state = self._cipher.decrypt(state) if self._cipher else state
        except Exception as error:
            cause = f"cannot be decrypted ({type(error).__name__}). Check CIPHER_KEY"
            raise _unreadable(row, cause) from None
        try:
            return self._decompress(state) if self._decompress else state
        except Exception as error:
            settings = "COMPRESSOR_TOPIC" if self._cipher else "COMPRESSOR_TOPIC and CIPHER_KEY"
            # Another library's message may quote what it was given.
            why = error if isinstance(error, zlib.error) else type(error).__name__
            cause = f"cannot be decompressed ({why}). Check {settings}"
            raise _unreadable(row, cause) from None

    def _is_readable(self, state: bytes) -> bool:
        """Whether no key is missing. Where it can, this asks none of the code that is being checked."""
        if state.lstrip()[:1] == b"{" and _parses(bytes.decode, state):
            return True
        parsers: list[Any] = [_skip_msgpack, lambda data: self._mapper.transcoder.decode(data)]
        return not self._is_json and any(_parses(parse, state) for parse in parsers)


@lru_cache(maxsize=4096)
def event_name(topic: str) -> str:
    return topic.partition(":")[2] or topic


def _as_bytes(row: Any) -> bytes:
    """The bytes of a state that is stored as text, as SQL such as replace() leaves it."""
    if type(row[3]) is not str:
        raise _unreadable(row, "has no state")
    return row[3].encode()


def _unreadable(row: Any, cause: str) -> ReplaySourceError:
    return ReplaySourceError(f"version {row[1]} of {stream_id(str(row[0]))} {cause}.")


def _parses(parse: Callable[[Any], object], data: object) -> bool:
    with suppress(Exception):
        parse(data)
        return True
    return False


def _skip_msgpack(state: bytes) -> None:
    msgpack.unpackb(state, raw=True, strict_map_key=False, use_list=False)


def _decompressor(compressor: Any) -> Callable[[bytes], bytes] | None:
    if compressor is zlib or getattr(type(compressor), "decompress", None) is ZlibCompressor.decompress:
        return _inflate
    return compressor.decompress if compressor else None


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    plain = inflater.decompress(data, MAX_DECOMPRESSED_BYTES + 1)
    if len(plain) > MAX_DECOMPRESSED_BYTES:
        raise zlib.error(f"it is past the limit of {MAX_DECOMPRESSED_BYTES // 2**20} MiB for one event")
    if not inflater.eof:
        raise zlib.error("it is cut short")
    return plain
