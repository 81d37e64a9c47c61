"""Store a row's state again: with a scrubbed payload, or under another key."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgpack
from eventsourcing.application import Application
from eventsourcing.persistence import Mapper
from eventsourcing.utils import Environment

from lzreplay import ReplaySourceError, ReplayUsageError
from lzreplay.adapter import Rewriting
from lzreplay_adapters.aggregates.application import MemoryFactory
from lzreplay_adapters.aggregates.codec import Codec, RowEvent
from lzreplay_adapters.aggregates.library import settings_of
from lzreplay_adapters.aggregates.stores import Row, Store, stream_id

# The library finds classes and upcasters by these, so they are stored as they were.
_STRUCTURE = ("class_version", "originator_topic", "originator_id", "originator_version")
_FORMS_OF_OTHER_MAPPERS = [
    (json.loads, lambda payload: json.dumps(payload).encode()),
    (partial(msgpack.unpackb, strict_map_key=False), msgpack.packb),
]


class Undecodable(Exception):
    """A row's state cannot be turned into a payload for the scrub function."""


@dataclass(frozen=True)
class Opened:
    """A row's payload as the transcoder decodes it, before any upcaster, and the way back to bytes."""

    entry: RowEvent
    payload: Any
    encode: Callable[[Any], bytes]


class Resealer:
    """For the rows of one mapper. `written` reads those that it makes."""

    def __init__(self, mapper: Mapper[Any], store: Store, cipher: Any, rewriting: Rewriting) -> None:
        self.mapper, self._rewriting, self._stored = mapper, rewriting, Codec(mapper, store)
        self._writer = copy.copy(mapper)
        self._writer.cipher = cipher or getattr(mapper, "cipher", None)
        self.written = Codec(self._writer, store)

    def open(self, row: Row) -> Opened:
        try:
            entry = next(self._stored.entries([row], None))
        except ReplaySourceError:
            raise Undecodable from None
        forms: list[Any] = [] if self._stored.is_standard else [*_FORMS_OF_OTHER_MAPPERS]
        if transcoder := getattr(self.mapper, "transcoder", None):
            forms.insert(0, (transcoder.decode, transcoder.encode))
        for decode, encode in forms:
            with suppress(Exception):
                return Opened(entry, decode(entry.payload[3]), encode)
        raise Undecodable

    def scrubbed(self, payload: Any, row: Row, kind: str = "version") -> Any:
        stream, place = _place(row, kind)
        result = self._rewriting.scrubbed(payload, stream, place)
        if not isinstance(payload, dict):
            return result
        if not isinstance(result, dict):
            cause = f"the function returned a {type(result).__name__} for a dict"
            raise self._rewriting.failure(stream, place, cause)
        return result | {key: payload[key] for key in _STRUCTURE if key in payload}

    def with_payload(self, opened: Opened, payload: Any) -> Row:
        # Even an unchanged payload is encoded anew: its stored bytes may hold more than the function saw.
        with self._rewriting.guarding(*_place(opened.entry.row), "encoding what the function returned"):
            state = opened.encode(payload)
        return self._sealed(opened.entry, state)

    def event(self, row: Row) -> Row:
        """The row to export. Under a scrub, this may raise `Undecodable`."""
        if self._rewriting.scrub:
            opened = self.open(row)
            return self.with_payload(opened, self.scrubbed(opened.payload, row))
        if self._rewriting.key is None:
            return row
        entry = next(self._stored.entries([row], None))
        return self._sealed(entry, entry.payload[3])

    def _sealed(self, entry: RowEvent, state: bytes) -> Row:
        row, compressor = entry.row, getattr(self.mapper, "compressor", None)
        seals = compressor or getattr(self.mapper, "cipher", None)
        stream, place = _place(row)
        # A mapper of the user's own may seal some events only.
        if self._stored.is_standard or not seals or entry.payload[3] != row[3]:
            with self._rewriting.guarding(stream, place, "compressing and encrypting it"):
                state = compressor.compress(state) if compressor else state
                state = self._writer.cipher.encrypt(state) if self._writer.cipher else state
        made = row[0], row[1], row[2], state, row[4]
        with self._rewriting.guarding(stream, place, "reading it back with the application's mapper"):
            try:
                self.written.decode(next(self.written.entries([made], None)))
            except Exception:
                if _decodes(self._stored, entry):
                    raise
        return made


def _decodes(codec: Codec, entry: RowEvent) -> bool:
    with suppress(Exception):
        codec.decode(entry)
        return True
    return False


def _place(row: Row, kind: str = "version") -> tuple[str, str]:
    return stream_id(str(row[0])), f"{kind} {row[1]}"


def cipher_for(app: Application[Any], key: Any) -> Any:
    """The cipher that `--encrypt-with` stands for. A key gets one of the application's own kind."""
    if key is None:
        return None
    own, settings = getattr(app.mapper, "cipher", None), settings_of(app)
    try:
        cipher = key = key() if callable(key) else key
        if isinstance(key, str):
            names = settings.create_keys("CIPHER_KEY")
            env = Environment(settings.name, {**settings, **dict.fromkeys(names, key)})
            cipher = type(own)(env) if own else MemoryFactory(env).cipher()
        trial = cipher.encrypt(b"trial")
    except Exception as error:
        # The message may quote the key.
        raise ReplayUsageError(
            f"--encrypt-with gives no cipher that works ({type(error).__name__}). It takes a variable "
            "with a key as CIPHER_KEY has it, or the module:name of a Cipher."
        ) from None
    is_own_key = False
    with suppress(Exception):
        is_own_key = own is not None and own.decrypt(trial) == b"trial"
    if is_own_key and isinstance(key, str) and key != settings.get("CIPHER_KEY"):
        raise ReplayUsageError(
            f"{type(own).__name__} takes no key from CIPHER_KEY. "
            "Give --encrypt-with the module:name of a Cipher."
        )
    return cipher


def under_own_key(row: Row, cipher: Any, mapper: Mapper[Any]) -> Row:
    """A row that `cipher` encrypted, as `mapper` would have stored it. Any other row is left as it is."""
    with suppress(Exception):
        state = cipher.decrypt(row[3])
        return row[0], row[1], row[2], mapper.cipher.encrypt(state) if mapper.cipher else state, row[4]
    return row
