"""Look for planted secrets in what was written, and write exports as `sample` does."""

import base64
import gzip
import re

from lzreplay._actions.export import check_of_export, write_export
from lzreplay._check.session import open_session


def bytes_in(folder):
    """The names and bytes of all its files, hidden ones too, and whatever in them reads as base64."""
    files = [path for path in ([folder] if folder.is_file() else folder.rglob("*")) if path.is_file()]
    parts = [gzip.decompress(one.read_bytes()) if one.suffix == ".gz" else one.read_bytes() for one in files]
    data = b"\n".join([*parts, *(one.name.encode() for one in files)])
    texts = re.findall(rb'"((?:[\w+/]{4})*[\w+/]{2}[\w+/=]{2})"', data)
    return b"\n".join([data, *(base64.urlsafe_b64decode(text) for text in texts)])


def written(check, output, keep=None, **how):
    """The notes of the export, and the check that opens it."""
    with open_session(check) as session:
        notes = write_export(session, output, keep or dict.fromkeys(session.stream_ids()), **how)
        return notes, check_of_export(session, output)


def logs_of(check):
    with open_session(check) as session:
        return {id: list(session.events_of(id)) for id in session.stream_ids()}
