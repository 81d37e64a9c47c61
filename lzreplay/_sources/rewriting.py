"""How an export differs from its source: scrubbed, under another key, or added to an earlier one."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from lzreplay._base.notes import Topic
from lzreplay._base.user_code import raised_at
from lzreplay._fingerprint.divergence import SOLE_STREAM
from lzreplay._sources.removed_texts import RemovedTexts
from lzreplay.errors import ReplayUsageError

DROPPED = Topic("dropped", "Dropped, since it could not be scrubbed", weakens_pass=False)
NOT_SCRUBBED = Topic("not_scrubbed", "Written without scrubbing", weakens_pass=False)
COPIES_LEFT = Topic("copies_left", "A text that was scrubbed elsewhere still stands in")


@dataclass
class Rewriting:
    """What `Source.rewrite` is asked to do, and what it reports back.

    `key` encrypts the output in place of the source's own: the text of a variable, or an object of
    the user's. `as_sample` leaves out worker identities and stack traces. If it `adds`, the
    destination is an export already, whose events stay byte for byte, unless it `removes` their stream.
    """

    scrub: Callable[[Any], Any] | None = None
    key: Any = field(default=None, repr=False)
    as_sample: bool = False
    adds: bool = False
    removes: Collection[str] = ()
    # A block in which to run the subject's code, which keeps its writes away from real databases.
    replaying: Callable[[], AbstractContextManager[object]] = nullcontext
    notes: dict[str, set[str]] = field(default_factory=dict)
    streams_dropped: set[str] = field(default_factory=set)
    payloads_scrubbed: int = 0
    payloads_changed: int = 0
    # What the function has taken out so far, if there is a function.
    removed: RemovedTexts | None = None

    @property
    def stands_alone(self) -> bool:
        """Whether nothing older may stay in the output, where it would be taken for scrubbed or sampled."""
        return not self.adds and bool(self.scrub or self.key is not None or self.as_sample)

    def scrubbed(self, payload: Any, stream: str, place: str) -> Any:
        """The decoded payload to store in place of this one. `place` is such as "seq 3"."""
        if not self.scrub:
            return payload
        with self.guarding(stream, place, "the function"):
            result = self.scrub(deepcopy(payload))
            self.payloads_changed += (is_changed := bool(result != payload))
        if result is None and payload is not None:
            raise self.failure(stream, place, "the function returned None, and must return the payload")
        self.payloads_scrubbed += 1
        if is_changed and self.removed is not None:
            self.removed.learn(payload, result)
        return result

    @contextmanager
    def guarding(self, stream: str, place: str, what: str) -> Iterator[None]:
        """Turn an exception in the block into an error that leaves out its message, which may quote data."""
        try:
            yield
        except (Exception, SystemExit) as error:
            line = f" ({location})" if (location := raised_at(error)) else ""
            raise self.failure(stream, place, f"{what} raised {type(error).__name__}{line}") from None

    def failure(self, stream: str, place: str, cause: str) -> ReplayUsageError:
        where = place if stream == SOLE_STREAM else f"{place} of stream {stream}"
        verb = "scrub" if self.scrub else "export"
        return ReplayUsageError(f"cannot {verb} {where}: {cause}. Nothing was written.")

    def dropped(self, what: str, *, stream: str | None = None) -> None:
        """List in the report what was left out, since it could not be scrubbed. That may be a `stream`."""
        self.notes.setdefault(DROPPED, set()).add(what)
        self.streams_dropped.update([] if stream is None else [stream])

    def copy_left(self, place: str) -> None:
        """List in the report a place, such as a field, that is written with a text that was `removed`."""
        self.notes.setdefault(COPIES_LEFT, set()).add(place)

    def refuse_if_nothing_is_left(self, streams: Collection[str]) -> None:
        if streams and self.streams_dropped.issuperset(streams) and not self.adds:
            raise ReplayUsageError(
                f"no stream can be scrubbed, so nothing was written: {min(self.notes[DROPPED])}"
            )

    def not_scrubbed(self, *kinds: str) -> None:
        """List in the report the kinds of thing that are written as they are, such as ids."""
        if self.scrub:
            self.notes.setdefault(NOT_SCRUBBED, set()).update(kinds)
