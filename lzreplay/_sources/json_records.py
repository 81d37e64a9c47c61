"""Records from JSON text: objects one after another, on a line each or not, in an array or in a wrapper."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from lzreplay._base.json_documents import MAX_NESTING, nests_too_deeply
from lzreplay._sources.records import MAX_RECORD_BYTES, TOO_DEEP, TOO_LARGE, BadRecord, CutShort, no_list

# Files that were joined end to end have a BOM at each joint.
_FIND_TOKEN = re.compile("[^ \t\n\ufeff]").search
# A fault this near the end of the text read so far may be only the first part of a token.
_LONGEST_TOKEN = len("\\ud83d\\ude00")


class JsonRecords:
    """`wrapper` is the path of the list that holds the records, where each object is a page of them."""

    def __init__(
        self, name: str, chunks: Iterator[str], values: json.JSONDecoder, wrapper: str | None = None
    ) -> None:
        self._name, self._chunks, self._values, self._wrapper = name, chunks, values, wrapper
        self._text = ""
        self._start = self._end = 0
        self._counted_to, self._line = 0, 1
        self._in_array: int | None = None
        # The wrappers' other fields.
        self.skipped: set[str] = set()

    @property
    def is_in_array(self) -> bool:
        return bool(self._in_array)

    def place(self) -> str:
        member = f" (record {self._in_array:,})" if self._in_array else ""
        return f"{self._name}:{self._line_of_start()}{member}"

    def __iter__(self) -> Iterator[Any]:
        while token := self._next_token():
            for _ in self._elements() if token == "[" else (None,):
                if self._wrapper:
                    yield from self._unwrapped(self._wrapper)
                else:
                    yield self._value()

    def first_key(self) -> str | None:
        if self._next_token() == "[":
            self._end += 1
        return next(self._keys(), None) if self._next_token() == "{" else None

    def outline(self, unless_keys: Collection[str]) -> tuple[dict[str, Any], bool]:
        """The first object, with each list cut to one element, and whether the file holds nothing else.

        It is empty if the file starts with no object, or with one that has any of `unless_keys`.
        """
        members = {}
        for key in self._keys() if self._next_token() == "{" else ():
            if key in unless_keys:
                return {}, False
            members[key] = self._skim()
        return members, not self._next_token()

    def _unwrapped(self, wrapper: str, prefix: str = "") -> Iterator[Any]:
        is_found = False
        for key in self._keys() if self._next_token() == "{" else ():
            path, token = prefix + key, self._next_token()
            if path == wrapper and token == "[":
                is_found = True
                yield from (self._value() for _ in self._elements())
            elif wrapper.startswith(f"{path}.") and token == "{":
                is_found = True
                yield from self._unwrapped(wrapper, f"{path}.")
            else:
                self.skipped.add(path)
                self._skim()
        if not is_found:
            raise BadRecord(no_list(wrapper))

    def _skim(self) -> Any:
        """Pass over a value, and return it. Of a list, which may be huge, only the first element is kept."""
        if self._next_token() != "[":
            return self._value()
        first: list[Any] = []
        for _ in self._elements():
            element = self._value()
            first = first or [element]
        return first

    def _elements(self) -> Iterator[None]:
        """Stop at each element of the array that starts here, for the caller to read it."""
        outer = self._in_array
        self._in_array = 0
        for _ in self._members("]", "array"):
            self._in_array += 1
            yield None
        self._in_array = outer

    def _keys(self) -> Iterator[str]:
        """Yield each key of the object that starts here, for the caller to read its value."""
        seen = set()
        for _ in self._members("}", "object"):
            if self._next_token() != '"':
                raise BadRecord("not valid JSON: a key in double quotes must come here")
            if (key := self._value()) in seen:
                raise BadRecord(f"the key {key!r} appears twice in one object")
            if self._next_token() != ":":
                raise BadRecord("not valid JSON: a : must follow this key")
            seen.add(key)
            self._end += 1
            yield key

    def _members(self, closing: str, what: str) -> Iterator[None]:
        self._end += 1
        is_first = True
        while (token := self._next_token()) != closing:
            if not token:
                raise BadRecord(f"the file ends before the {what}'s closing {closing}")
            if not is_first:
                if token != ",":
                    raise BadRecord(f"not valid JSON: a , or {closing} must follow this record")
                self._end += 1
                self._next_token()
            is_first = False
            yield None
        self._end += 1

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
                value, end = self._values.raw_decode(self._text, self._start)
                size = end - self._start
                # A number at the end of the text read so far may go on.
                if type(value) is dict or len(self._text) - end > len("e+") or not self._read_more():
                    break
            except json.JSONDecodeError as error:
                self._read_past(error)
            except RecursionError:
                raise BadRecord(TOO_DEEP) from None
        self._end = self._start + size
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
