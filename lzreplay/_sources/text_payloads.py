"""Payloads held as text, which may or may not be JSON."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lzreplay._sources.json_values import parse_text
from lzreplay._sources.records import BadRecord
from lzreplay.errors import ReplayUsageError

_CHOICE = "Decode payloads with --payload-format json, or keep them as they are with --payload-format text."
_OPENINGS = ("{", "[", b"{", b"[")


class TextPayloads:
    """With no format given, text with no types is decoded if all of it is JSON.

    JSON has strings of its own, so a log whose payloads are all JSON objects in strings is ambiguous.
    """

    def __init__(
        self, payload_format: str | None, decoder: json.JSONDecoder, place: Callable[[], str]
    ) -> None:
        if payload_format not in (None, "json", "text"):
            raise ReplayUsageError(f"--payload-format is json or text, not {payload_format!r}")
        self._format, self._decoder, self._place = payload_format, decoder, place
        self._first_json: str | None = None
        self._other_seen = self._text_seen = self._decoded = False

    def read(self, payload: Any, *, holds_text: bool) -> Any:
        if payload is None or self._format == "text":
            return payload
        if self._format == "json":
            return _decode(payload, self._decoder) if type(payload) in (str, bytes) else payload
        if holds_text:
            return self._decode_if_json(payload) if type(payload) is str else payload
        if not self._other_seen:
            if (
                type(payload) is str
                and payload.lstrip()[:1] in ("{", "[")
                and is_json(payload, self._decoder)
            ):
                self._first_json = self._first_json or self._place()
            else:
                self._other_seen = True
        return payload

    def read_fields(self, record: dict[Any, Any]) -> dict[Any, Any]:
        """A whole record. With the format `json`, each field that holds an object or an array is decoded."""
        if self._format != "json":
            return record
        decoded = dict(record)
        for key, value in record.items():
            if type(value) in (str, bytes) and value.lstrip()[:1] in _OPENINGS:
                with suppress(json.JSONDecodeError, UnicodeDecodeError):
                    decoded[key] = parse_text(value, self._decoder)
        return decoded

    def faults(self) -> list[tuple[str, str]]:
        """Places and causes, once every payload has been read."""
        if self._first_json and not self._other_seen and not self._decoded:
            return [(self._first_json, f"every payload is a string with JSON in it. {_CHOICE}")]
        return []

    def _decode_if_json(self, text: str) -> Any:
        try:
            payload = parse_text(text, self._decoder)
        except json.JSONDecodeError as error:
            if self._decoded or text.lstrip().startswith("{"):
                raise BadRecord(_not_json(error)) from None
            self._other_seen = self._text_seen = True
            return text
        if self._text_seen:
            raise BadRecord(f"this payload is JSON, and an earlier one is other text. {_CHOICE}")
        self._decoded = True
        return payload


def _decode(payload: str | bytes, decoder: json.JSONDecoder) -> Any:
    try:
        return parse_text(payload, decoder)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise BadRecord(_not_json(error)) from None


def _not_json(error: ValueError) -> str:
    return f"the payload is not valid JSON: {error}. To take payloads as they are, use --payload-format text."


def is_json(text: str, decoder: json.JSONDecoder) -> bool:
    try:
        parse_text(text, decoder)
    except ValueError:
        return False
    return True
