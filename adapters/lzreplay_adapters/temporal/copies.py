"""Replace the copies of texts that a scrub function took out of a run's payloads.

A workflow passes its input on in other shapes: as an argument, within a sentence or as part of an id.
The function cannot know those, and a replay of the scrubbed input would put the new text there.
"""

import re
from collections.abc import Iterator
from typing import Any

# A shorter text is too likely to be there by chance, and one below the second length counts only as a word.
_LEAST_CHARACTERS, _DISTINCT_CHARACTERS = 3, 8


class RemovedTexts:
    def __init__(self) -> None:
        self._replacements: dict[str, str] = {}

    def learn(self, before: Any, after: Any) -> None:
        """Note each text of `before` that `after` lacks, with the text that took its place, if any."""
        kept = set(_texts(after))
        for old, new in _pairs(before, after):
            if (
                len(old) >= _LEAST_CHARACTERS
                and old not in kept
                and not (isinstance(new, str) and old in new)
            ):
                self._replacements.setdefault(old, new if isinstance(new, str) else "")

    def taken_out_of(self, value: Any, original: Any) -> Any:
        """`value` less the removed texts. Only those in `original` count, since the rest are stand-ins."""
        whole = "\0".join(_texts(original))
        found = sorted((text for text in self._replacements if text in whole), key=len, reverse=True)
        if not found:
            return value
        pattern = re.compile("|".join(map(_pattern, found)))

        def replaced(part: Any) -> Any:
            if isinstance(part, dict):
                return {key if _is_name(key) else replaced(key): replaced(one) for key, one in part.items()}
            if isinstance(part, list | tuple):
                return list(map(replaced, part))
            return (
                pattern.sub(lambda one: self._replacements[one[0]], part) if isinstance(part, str) else part
            )

        return replaced(value)


def _pattern(text: str) -> str:
    escaped = re.escape(text)
    return escaped if len(text) >= _DISTINCT_CHARACTERS else rf"(?<![^\W_]){escaped}(?![^\W_])"


def _is_name(key: object) -> bool:
    return isinstance(key, str) and key.isidentifier()


def _texts(value: Any) -> Iterator[str]:
    return (text for text, _ in _pairs(value, None))


def _pairs(before: Any, after: Any) -> Iterator[tuple[str, Any]]:
    """Each text in `before`, with what is at the same place in `after`."""
    if isinstance(before, str):
        yield before, after
    elif isinstance(before, dict):
        for key, member in before.items():
            yield from () if _is_name(key) else _pairs(key, None)
            yield from _pairs(member, after.get(key) if isinstance(after, dict) else None)
    elif isinstance(before, list | tuple):
        is_aligned = isinstance(after, list | tuple) and len(after) == len(before)
        for index, member in enumerate(before):
            yield from _pairs(member, after[index] if is_aligned else None)
