"""Tell whether a source holds Temporal's histories, without importing the SDK."""

import os
from collections.abc import Iterator
from contextlib import suppress

from lzreplay.adapter import Request, files_of
from lzreplay_adapters.temporal.subject import as_list

URL_PREFIX = "temporal://"
_HEAD_BYTES = 4096


def history_files(source: str) -> Iterator[str]:
    """The file that is named or, of several, those that are named as histories or start like one."""
    for name in files_of(source):
        if name == source or name.lower().endswith((".json", ".json.gz")) or _starts_like_a_history(name):
            yield name


def holds_histories(request: Request) -> bool:
    source = request.source
    if not isinstance(source, str):
        owners = [type(request.token), *map(type, as_list(source))]
        return any(owner.__module__.startswith(("temporalio.", str(__package__))) for owner in owners)
    with suppress(OSError):
        return any(
            _starts_like_a_history(name) for name in files_of(source) if name.lower().endswith(".json")
        )
    return source.startswith(URL_PREFIX)


def _starts_like_a_history(name: str) -> bool:
    # Reading the head of a pipe would use it up, and bytecode may quote a history.
    if not os.path.isfile(name) or name.endswith(".pyc"):
        return False
    with open(name, "rb") as file:
        # Dropping these bytes makes UTF-16 and each spelling of the event's name read alike.
        head = file.read(_HEAD_BYTES).translate(None, b"\0_").lower()
    return b'"eventid"' in head and b"workflowexecutionstarted" in head
