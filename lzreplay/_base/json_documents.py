"""Parse JSON that a person or another tool saved, and refuse what is ambiguous."""

import json
from typing import Any

from lzreplay.errors import ReplayFormatError, ReplayProofError

MAX_DOCUMENT_BYTES = 256 * 2**20
MAX_NESTING = 200


def parse_json(data: bytes, where: str, error_type: type[ReplayProofError] = ReplayFormatError) -> Any:
    """`where` names the document in errors. UTF-8, UTF-16 and a BOM are all understood."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise error_type(f"{where}: larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
    try:
        document = json.loads(data, object_pairs_hook=unique_keys)
    except json.JSONDecodeError as error:
        raise error_type(
            f"{where}:{error.lineno}: not valid JSON: {error.msg} (column {error.colno})"
        ) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise error_type(f"{where}:{line}: not valid {error.encoding} text. Save it as UTF-8.") from None
    except ValueError as error:
        raise error_type(f"{where}: {error}") from None
    except RecursionError:
        pass
    else:
        if not nests_too_deeply(document):
            return document
    raise error_type(f"{where}: nested deeper than the limit of {MAX_NESTING} levels")


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build an object, and refuse a repeated key, since parsers disagree on which one wins."""
    members = dict(pairs)
    if len(members) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} appears twice in one object")
            seen.add(key)
    return members


def nests_too_deeply(document: object) -> bool:
    level = [document]
    for _ in range(MAX_NESTING + 1):
        groups = [
            item.values() if type(item) is dict else item for item in level if isinstance(item, dict | list)
        ]
        if not groups:
            return False
        level = [member for group in groups for member in group]
    return True
