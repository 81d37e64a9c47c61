"""Tell whether a source holds Temporal's histories, without importing the SDK."""

import os
from pathlib import Path

from lzreplay.adapter import Request
from lzreplay_adapters.temporal.subject import as_list

URL_PREFIX = "temporal://"
_HEAD_BYTES = 4096


def starts_like_a_history(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            # Dropping these bytes makes UTF-16 and each spelling of the event's name read alike.
            head = file.read(_HEAD_BYTES).translate(None, b"\0_").lower()
    except OSError:
        return False
    return b'"eventid"' in head and b"workflowexecutionstarted" in head


def holds_histories(request: Request) -> bool:
    source = request.source
    if not isinstance(source, str):
        owners = [type(request.token), *map(type, as_list(source))]
        return any(owner.__module__.startswith(("temporalio.", str(__package__))) for owner in owners)
    if os.path.isdir(source):
        return any(map(starts_like_a_history, Path(source).rglob("*.json")))
    # Reading the head of a pipe would use it up.
    is_json_file = source.lower().endswith(".json") and os.path.isfile(source)
    return source.startswith(URL_PREFIX) or (is_json_file and starts_like_a_history(Path(source)))
