"""A worker's place in the log, kept in a mapped file so that it survives a crash and shows a hang."""

import mmap
import struct
from pathlib import Path

from lzreplay.fingerprint.divergence import SOLE_STREAM
from lzreplay.fingerprint.event import INITIAL_SEQ

# Whether the subject is running, how many times it has, the seq, the stream and the event.
_LAYOUT = struct.Struct("<?Qq200p200p")
BLANK = bytes(_LAYOUT.size)


class Whereabouts:
    """The worker's side."""

    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._page = mmap.mmap(file.fileno(), _LAYOUT.size)
        self._entries = 0

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        self._entries += 1
        names = stream.encode(errors="replace"), (event or "").encode(errors="replace")
        _LAYOUT.pack_into(self._page, 0, True, self._entries, seq, *names)

    def leave(self, holder: object) -> None:
        self._page[0] = False

    def restart(self) -> None:
        pass


def is_in_subject(page: bytes) -> bool:
    return bool(page[0])


def describe(page: bytes) -> str:
    inside, entries, seq, stream, event = _LAYOUT.unpack(page)
    if not entries:
        return "before the replay began"
    stream, event = stream.decode(errors="ignore"), event.decode(errors="ignore")
    place = "building the subject" if seq == INITIAL_SEQ else f"{event} at seq {seq}"
    return f"{'on' if inside else 'after'} {place}" + (
        "" if stream == SOLE_STREAM else f" of stream {stream}"
    )
