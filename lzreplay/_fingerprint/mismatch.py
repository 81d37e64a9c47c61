"""Say how a log differs from the one that a fingerprint was recorded from."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice, zip_longest

from lzreplay._base.text import count
from lzreplay._encoding import Encoder
from lzreplay._fingerprint.event import ReplayEvent
from lzreplay._fingerprint.keys import SECRET_VARIABLE, Lock
from lzreplay._fingerprint.summary import MARK_BYTES, LogReading, LogSummary, Selection, marked_count
from lzreplay.errors import ReplayLogMismatchError


def explain_mismatch(
    stream: str,
    recorded: LogSummary,
    read: Callable[[], Iterable[ReplayEvent]],
    encoder: Encoder,
    as_stored: Callable[[LogSummary], LogSummary] | None,
) -> ReplayLogMismatchError | None:
    """Without `as_stored` the key is lost. Only seqs can then be compared, and may show nothing."""
    selection = Selection(read(), recorded.seqs())
    kept = LogReading(selection, encoder, detailed=True).finish()
    if as_stored:
        kept = as_stored(kept)
    elif kept.count == recorded.count:
        return None
    else:
        kept = replace(kept, marks=recorded.marks)
    seq: int | None
    if kept.digest == recorded.digest:
        change, seq = "grew", selection.first_left_out
        message = f"the log grew by {count(selection.left_out, 'event')}, from seq {seq}"
    else:
        events = kept.count + selection.left_out
        change = "shrank" if events < recorded.count else "changed"
        seq, where = _first_change(recorded, kept)
        sizes = f" from {recorded.count:,} to {count(events, 'event')}" if events != recorded.count else ""
        message = f"the log {change}{sizes}: {where}"
    return ReplayLogMismatchError(message, change=change, stream=stream, seq=seq)


def explain_lost_key(lock: Lock) -> ReplayLogMismatchError:
    """Every part that holds the key has changed, so the first one has."""
    pieces = lock.parts[0].pieces if lock.parts else ()
    stream, seq, where = None, None, ""
    if len(pieces) == 1 and pieces[0][1]:
        stream, seqs = pieces[0]
        seq = seqs[0]
        where = f" at seq {seqs[0]}" if len(seqs) == 1 else f" between seq {seqs[0]} and seq {seqs[-1]}"
    if lock.needs_secret:
        message = f"{SECRET_VARIABLE} is not the one that recorded the fingerprint, or the log changed{where}"
    else:
        message = f"the log changed{where}. To give no payload away, the fingerprint cannot say just where."
    return ReplayLogMismatchError(message, change="changed", stream=stream, seq=seq)


def _first_change(recorded: LogSummary, kept: LogSummary) -> tuple[int, str]:
    """`kept` covers the events that still have a recorded seq."""

    def seq_at(position: int) -> int:
        return next(islice(recorded.seqs(), position, None))

    pairs = enumerate(zip_longest(recorded.seqs(), kept.seqs()))
    in_step = next((position for position, (then, now) in pairs if then != now), recorded.count)
    start, end = _first_unconfirmed(recorded, kept, in_step)
    if end is not None or in_step == recorded.count:
        first, last = seq_at(start), seq_at((end or recorded.count) - 1)
        where = f"at seq {first}" if first == last else f"between seq {first} and seq {last}"
        return first, f"it first differs {where}"
    gone = seq_at(in_step)
    if in_step == 0 and kept.count:
        return gone, f"its prefix was truncated, and it starts at seq {next(kept.seqs())} instead of {gone}"
    if in_step == kept.count:
        return gone, f"the recorded events from seq {gone} on are gone"
    return gone, f"seq {gone} is gone"


def _first_unconfirmed(recorded: LogSummary, kept: LogSummary, limit: int) -> tuple[int, int | None]:
    """The positions between the last mark that agrees and the first that does not, if one does not."""
    confirmed = 0
    for index, offset in enumerate(range(0, len(recorded.marks), MARK_BYTES)):
        if marked_count(index) > limit:
            break
        if recorded.marks[offset : offset + MARK_BYTES] != kept.marks[offset : offset + MARK_BYTES]:
            return confirmed, marked_count(index)
        confirmed = marked_count(index)
    return min(confirmed, recorded.count - 1), None
