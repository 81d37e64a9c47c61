"""SQLite's binary JSON, as https://sqlite.org/jsonb.html lays it out.

SQLite's own json() reads it only from version 3.45, and Python often comes with an older one.
"""

import json
import re

_CONSTANTS = ("null", "true", "false")
_INT, _INT5, _FLOAT, _FLOAT5, _TEXT, _TEXTJ, _TEXT5, _TEXTRAW, _ARRAY, _OBJECT = range(3, 13)
_LARGEST_SIZE_IN_HEAD = 11
_ESCAPE5 = re.compile(r"""\\(?:x..|\r\n|.)|["\0-\x1f]""", re.DOTALL)
_ESCAPES5 = {"'": "'", "v": "\\u000b", "0": "\\u0000"} | dict.fromkeys(("\r\n", *"\r\n\u2028\u2029"), "")


def jsonb_as_text(blob: bytes) -> str | None:
    """The same value as JSON text, or None if the bytes are not JSONB."""
    try:
        text, end = _element(blob, 0)
    except (ValueError, IndexError, RecursionError):
        return None
    return text if end == len(blob) else None


def _element(blob: bytes, start: int) -> tuple[str, int]:
    size, kind = divmod(blob[start], 16)
    start += 1
    if size > _LARGEST_SIZE_IN_HEAD:
        size_bytes = 2 ** (size - _LARGEST_SIZE_IN_HEAD - 1)
        size, start = int.from_bytes(blob[start : start + size_bytes]), start + size_bytes
    if (end := start + size) > len(blob):
        raise ValueError
    if kind not in (_ARRAY, _OBJECT):
        return _scalar(kind, blob[start:end].decode()), end
    members = []
    while start < end:
        member, start = _element(blob, start)
        members.append(member)
    if start > end:
        raise ValueError
    if kind == _ARRAY:
        return f"[{','.join(members)}]", end
    pairs = (f"{key}:{value}" for key, value in zip(members[::2], members[1::2], strict=True))
    return "{" + ",".join(pairs) + "}", end


def _scalar(kind: int, text: str) -> str:
    if kind < len(_CONSTANTS) and not text:
        return _CONSTANTS[kind]
    if kind in (_INT, _FLOAT):
        float(text)
        return text
    if kind == _INT5:
        return str(int(text, 16))
    if kind == _FLOAT5:
        return re.sub(r"\.(?!\d)", ".0", re.sub(r"(?<!\d)\.", "0.", text))
    if kind in (_TEXT, _TEXTRAW):
        return json.dumps(text)
    if kind == _TEXTJ:
        return f'"{text}"'
    if kind == _TEXT5:
        return f'"{_ESCAPE5.sub(_plain_escape, text)}"'
    raise ValueError


def _plain_escape(found: re.Match[str]) -> str:
    """JSON's spelling of what JSON5 allows in a string."""
    if not found[0].startswith("\\"):
        return json.dumps(found[0])[1:-1]
    escaped = found[0][1:]
    return f"\\u00{escaped[1:]}" if escaped.startswith("x") else _ESCAPES5.get(escaped, found[0])
