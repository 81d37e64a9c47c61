"""Remember the texts that a scrub function took out of payloads, and find their copies in other values.

A program passes its input on in other shapes: as an argument, within a sentence or as part of an id.
The function cannot know those, and a replay of the scrubbed input would put the new text there.

A large source has too many such texts for memory, so they are kept on disk, and only as hashes.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lzreplay._sources.private_copy import PrivateCopy

# A shorter text is too likely to be there by chance, and one below the second length counts only as a word.
_LEAST_CHARACTERS, _DISTINCT_CHARACTERS = 3, 8
_FILTER_BYTES = 2**24
_WORD_STARTS = re.compile(r"(?<![^\W_])").finditer


class RemovedTexts:
    """A `family` names streams that pass data to one another. A short text counts only within its own."""

    def __init__(self) -> None:
        self._copy = PrivateCopy()
        with self._copy.writing() as database:
            database.execute("CREATE TABLE heads (head, length, PRIMARY KEY (head, length)) WITHOUT ROWID")
            database.execute("CREATE TABLE removed (text INTEGER PRIMARY KEY, replacement BLOB)")
            database.execute("CREATE TABLE made (text INTEGER PRIMARY KEY)")
        # Says for most places in a text that no removed one starts there, which saves a query.
        self._may_start = bytearray()

    def __bool__(self) -> bool:
        return bool(self._may_start)

    def close(self) -> None:
        self._copy.close()

    def learn(self, before: Any, after: Any, family: str | None = None) -> None:
        """Note each text that `after` has less often than `before`, with the text that took its place."""
        had, has = Counter(texts_in(before)), Counter(texts_in(after))
        removed = [
            spelt
            for old, new in reversed(list(_pairs(before, after)))
            if len(old) >= _LEAST_CHARACTERS and has[old] < had[old] and old not in new
            for spelt in dict(zip(_spellings(old), _spellings(new), strict=True)).items()
        ]
        if not removed:
            return
        self._may_start = self._may_start or bytearray(_FILTER_BYTES)
        with self._copy.writing() as database:
            database.executemany("REPLACE INTO made VALUES (?)", ([hash(one)] for one in has.keys() - had))
            for old, new in removed:
                head = hash(old[: _DISTINCT_CHARACTERS if _is_distinct(old) else _LEAST_CHARACTERS])
                self._may_start[head % _FILTER_BYTES] = 1
                database.execute("REPLACE INTO heads VALUES (?, ?)", (head, len(old)))
                rows = ((hash((one, old)), new.encode(errors="surrogatepass")) for one in {None, family})
                database.executemany("REPLACE INTO removed VALUES (?, ?)", rows)

    def are_in(self, text: str, family: str | None = None) -> bool:
        """Whether it holds a removed text. What the function made is no copy, even if it looks like one."""
        query = "SELECT 1 FROM made WHERE text = ?"
        return (
            any(self._found(text, family)) and not self._copy.database.execute(query, [hash(text)]).fetchone()
        )

    def taken_out_of(self, value: Any, original: Any, family: str) -> Any:
        """`value` less the removed texts. Only those in `original` count: the function made the rest."""
        found = dict(one for text in texts_in(original) for one in self._found(text, family))
        if not found:
            return value
        pattern = re.compile("|".join(map(_pattern, sorted(found, key=len, reverse=True))))

        def replaced(part: Any) -> Any:
            if isinstance(part, dict):
                return {key if _is_name(key) else replaced(key): replaced(one) for key, one in part.items()}
            if isinstance(part, list | tuple):
                return list(map(replaced, part))
            if isinstance(part, bytes):
                return replaced(_as_text(part)).encode(errors="surrogateescape")
            return pattern.sub(lambda one: found[one[0]], part) if isinstance(part, str) else part

        return replaced(value)

    def _found(self, text: str, family: str | None) -> Iterator[tuple[str, str]]:
        """Each removed text within this one, with its replacement."""
        if not (may_start := self._may_start):
            return
        heads = [(at, _DISTINCT_CHARACTERS) for at in range(len(text) - _DISTINCT_CHARACTERS + 1)]
        heads += ((one.start(), _LEAST_CHARACTERS) for one in _WORD_STARTS(text))
        ask = self._copy.database.execute
        for at, size in heads:
            if not may_start[(head := hash(text[at : at + size])) % _FILTER_BYTES]:
                continue
            for (length,) in ask("SELECT length FROM heads WHERE head = ?", [head]).fetchall():
                old, is_word = text[at : at + length], not text[at + length : at + length + 1].isalnum()
                for scope in [family, None] if _is_distinct(old) else [family] if is_word else []:
                    query = "SELECT replacement FROM removed WHERE text = ?"
                    if row := ask(query, [hash((scope, old))]).fetchone():
                        yield old, row[0].decode(errors="surrogatepass")
                        break


def texts_in(value: Any) -> Iterator[str]:
    return (text for text, _ in _pairs(value, None))


def _is_distinct(text: str) -> bool:
    return len(text) >= _DISTINCT_CHARACTERS


def _pattern(text: str) -> str:
    return re.escape(text) if _is_distinct(text) else rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"


def _spellings(text: str) -> list[str]:
    """As it stands within JSON, within a `repr`, and by itself."""
    escaped = json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text)
    return [*(one[1:-1] for one in escaped), repr(text + '"')[1:-2], text]


def _is_name(key: object) -> bool:
    return isinstance(key, str) and key.isidentifier()


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value if isinstance(value, str) else ""


def _pairs(before: Any, after: Any, within: tuple[int, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each text in `before`, with the text at the same place in `after`, if there is one."""
    if isinstance(before, str | bytes):
        yield _as_text(before), _as_text(after)
    elif id(before) in within or isinstance(before, type):
        return
    elif isinstance(before, list | tuple | set | frozenset):
        others = after if isinstance(after, list | tuple) and len(after) == len(before) else None
        for index, member in enumerate(before):
            yield from _pairs(member, others[index] if others else None, (*within, id(before)))
    else:
        fields = _fields(after)
        for key, member in _fields(before).items():
            yield from () if _is_name(key) else _pairs(key, None)
            yield from _pairs(member, fields.get(key), (*within, id(before)))


def _fields(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    names = getattr(value, "__dataclass_fields__", None) or getattr(value, "__dict__", ())
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}
