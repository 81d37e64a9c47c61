"""Records from JSON text: objects one after another, on a line each or not, or in an array."""

import json
import re
from collections.abc import Iterator
from typing import Any

from lzreplay.json_documents import MAX_NESTING, nests_too_deeply
from lzreplay.sources.records import MAX_RECORD_BYTES, TOO_DEEP, TOO_LARGE, BadRecord, CutShort

# Files that were joined end to end have a BOM at each joint.
_FIND_TOKEN = re.compile("[^ \t\n\ufeff]").search
# A fault this near the end of the text read so far may be only the first part of a token.
_LONGEST_TOKEN = len("\\ud83d\\ude00")


class JsonRecords:
    def __init__(self, name: str, chunks: Iterator[str], values: json.JSONDecoder) -> None:
        self._name, self._chunks, self._values = name, chunks, values
        self._text = ""
        self._start = self._end = 0
        self._counted_to, self._line = 0, 1
        self._in_array: int | None = None

    def place(self) -> str:
        member = f" (record {self._in_array:,})" if self._in_array else ""
        return f"{self._name}:{self._line_of_start()}{member}"

    def __iter__(self) -> Iterator[Any]:
        while token := self._next_token():
            if token == "[":
                yield from self._array()
            else:
                yield self._value()

    def _array(self) -> Iterator[Any]:
        self._end += 1
        self._in_array = 0
        token = self._next_token()
        while token != "]":
            if not token:
                raise BadRecord("the file ends before the array's closing ]")
            if self._in_array:
                if token != ",":
                    raise BadRecord("not valid JSON: a , or ] must follow this record")
                self._end += 1
                self._next_token()
            self._in_array += 1
            yield self._value()
            token = self._next_token()
        self._end += 1
        self._in_array = None

    def _next_token(self) -> str:
        """Move to the next character that is not blank, and return it, or "" at the end."""
        while not (found := _FIND_TOKEN(self._text, self._end)):
            self._start = self._end = len(self._text)
            if not self._read_more():
                return ""
        self._start = self._end = found.start()
        return found[0]

    def _value(self) -> Any:
        while True:
            try:
                value, self._end = self._values.raw_decode(self._text, self._start)
                break
            except json.JSONDecodeError as error:
                self._read_past(error)
            except RecursionError:
                raise BadRecord(TOO_DEEP) from None
        size = self._end - self._start
        if size > MAX_RECORD_BYTES:
            raise BadRecord(TOO_LARGE)
        if size > 2 * MAX_NESTING and self._count_brackets() > MAX_NESTING and nests_too_deeply(value):
            raise BadRecord(TOO_DEEP)
        return value

    def _count_brackets(self) -> int:
        return self._text.count("[", self._start, self._end) + self._text.count("{", self._start, self._end)

    def _read_past(self, error: json.JSONDecodeError) -> None:
        """Read on if more text could mend the fault, and raise if it could not."""
        text = self._text
        line = self._line_of_start() + text.count("\n", self._start, error.pos)
        at_end = error.pos + _LONGEST_TOKEN > len(text) and "\n" not in text[error.pos :]
        if at_end or error.msg.startswith("Unterminated string"):
            if len(text) - self._start > MAX_RECORD_BYTES:
                raise BadRecord(TOO_LARGE)
            if self._read_more():
                return
            if text[self._start : self._start + 1] in ("{", ""):
                problem = BadRecord if self._in_array else CutShort
                raise problem("not valid JSON: the file ends inside this record")
        where = f"on line {line}, " if line != self._line else ""
        where += f"at character {error.pos - self._start + 1:,} of the record"
        raise BadRecord(f"not valid JSON: {error.msg.removesuffix(' at')} {where}")

    def _read_more(self) -> bool:
        """Drop the text before the record, and double the rest, so that a long record takes few tries."""
        self._line_of_start()
        parts = [self._text[self._start :]]
        self._counted_to = self._start = self._end = added = 0
        try:
            while added <= len(parts[0]) and (chunk := next(self._chunks, "")):
                parts.append(chunk)
                added += len(chunk)
        except BadRecord as error:
            self._start = len(parts[0]) + added
            raise BadRecord(*error.args) if self._in_array else error from None
        finally:
            self._text = "".join(parts)
        return added > 0

    def _line_of_start(self) -> int:
        self._line += self._text.count("\n", self._counted_to, self._start)
        self._counted_to = self._start
        return self._line
