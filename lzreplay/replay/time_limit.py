"""Stop a replay in this process when one event takes too long."""

from collections.abc import Iterator
from contextlib import contextmanager

from lzreplay.alarm import Overdue, alarm
from lzreplay.errors import ReplayWorkerError
from lzreplay.fingerprint.divergence import SOLE_STREAM
from lzreplay.fingerprint.event import INITIAL_SEQ
from lzreplay.loading import raised_at
from lzreplay.replay.run import Run


class TimeLimit:
    """`run` is the one being replayed. Between runs only the source is read, which may take any time."""

    def __init__(self, timeout_s: float | None) -> None:
        self._timeout_s = timeout_s
        self.run: Run | None = None

    @contextmanager
    def enforced(self) -> Iterator[None]:
        try:
            with alarm(self._timeout_s, self._progress):
                yield
        except Overdue as overdue:
            raise ReplayWorkerError(self._message(raised_at(overdue))) from None

    def _progress(self) -> object:
        return (self.run.stream.id, self.run.reached_seq) if self.run else object()

    def _message(self, location: str | None) -> str:
        places = []
        if run := self.run:
            places += [] if run.stream.id == SOLE_STREAM else [f"stream {run.stream.id}"]
            seq, event = run.interrupted_at or (INITIAL_SEQ, None)
            if event:
                places.append(f"{event} at seq {seq}")
            elif run.reached_seq is not None:
                places.append(f"after seq {run.reached_seq}")
        places += [location] if location else []
        where = f" ({', '.join(places)})" if places else ""
        return (
            f"the replay hung: one event took more than {self._timeout_s:g} s{where}. "
            "If it is only slow, raise --timeout."
        )
