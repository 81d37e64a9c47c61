"""The base class of drivers, and the engine's side of each run that one is given."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, ClassVar

from lzreplay._fingerprint.event import INITIAL_SEQ, ReplayEvent
from lzreplay._reach.naming import NamedCode
from lzreplay._reach.reach import Reach
from lzreplay._replay.payloads import PayloadWatch
from lzreplay._replay.run import Run
from lzreplay._replay.subject import check_factory
from lzreplay._replay.threads import RUNNING, StartedThreads, claim_this_thread
from lzreplay._sources.source import Adapter, Request, Source
from lzreplay.errors import ReplayProofError, ReplaySubjectError


class Driver(Adapter):
    """Replays one kind of subject. Write `accepts` and `replay`."""

    # The formats of source that it can replay, or None for any.
    formats: ClassVar[Sequence[str] | None] = ("plain",)
    # If so, a run with fewer checkpoints than events is an error.
    checkpoints_each_event: ClassVar[bool] = True

    def __init__(self, request: Request, source: Any) -> None:
        self.request, self.subject, self.source = request, request.subject, source

    @classmethod
    def driver(cls, request: Request, source: Any) -> "Driver":
        return cls(request, source)

    def start(self) -> None:
        """Get ready for a batch of runs."""

    def replay(self, run: Run) -> None:
        """Replay one stream through a new subject, with `run.follow` or within `run.handling`."""
        raise NotImplementedError(f"{type(self).__name__} has no replay(run)")

    def declare(self, reach: Reach) -> None:
        """After a batch's last run, tell `reach` of the code's event types and handlers, and which ran."""

    def stop(self) -> None:
        """Release what the batch used."""


class PlainDriver(Driver):
    """For subjects that no adapter accepts, which must have `apply(event)`."""

    formats = None

    def __init__(self, request: Request, source: Source) -> None:
        check_factory(request.subject)
        super().__init__(request, source)

    def start(self) -> None:
        self._code = NamedCode([self.subject], ["apply"])
        self._code.forget_calls()

    def replay(self, run: Run) -> None:
        run.follow(self.subject)

    def declare(self, reach: Reach) -> None:
        self._code.declare(reach)


def drive(driver: Driver, run: Run) -> None:
    """Have the driver replay the run, and do each duty that it might forget."""
    own_loop = _OwnLoop(run) if run.source.format == "plain" and type(driver) is not PlainDriver else None
    try:
        driver.replay(run)
        if own_loop and not run.followed:
            own_loop.finish()
        elif run.is_going:
            run.end()
    except BaseException as error:
        if not isinstance(error, ReplayProofError | KeyboardInterrupt) and error is not run.raised:
            raise  # The driver's own fault, which must not pass for a finding.
        run.fail(error, *run.place)
    run.note("unobserved", run.encoder.standpoint.left_out)
    run.encoder.look_from(None, by_attributes=False)  # Or it would keep the subject alive.
    run.close()
    is_counted = driver.checkpoints_each_event and run.ended and not run.followed
    if is_counted and run.log and run.checkpoints != run.log.count:
        message = f"the driver took a checkpoint after {run.checkpoints:,} of {run.log.count:,} events"
        run.fail(ReplaySubjectError(message))


class _OwnLoop:
    """Does for a driver with a loop of its own what `follow` does: watch payloads, and wait for threads."""

    def __init__(self, run: Run) -> None:
        self._run, self._payloads, self._threads = run, PayloadWatch(run), StartedThreads()
        self._reached_seq = INITIAL_SEQ
        self._last_seq: int | None = None
        run.events, run.before_checkpoint = self._events(), self._before_checkpoint

    def finish(self) -> None:
        run = self._run
        if run.is_going and not run.checkpoints:
            run.end()
        if run.is_going or (run.ended and self._reached_seq != self._last_seq):
            raise ReplaySubjectError("the driver took no checkpoint after the stream's last event")
        run.note("threads_that_may_have_work_left", self._threads.unfinished() if run.ended else ())
        self._payloads.finish()

    def _events(self) -> Iterator[ReplayEvent]:
        for event, following in pairwise(chain(self._run.reading.events, [None])):
            assert event
            self._last_seq = None if following else event.seq
            yield self._payloads.handed_out(event)

    def _before_checkpoint(self, seq: int) -> bool:
        """Say whether it is the last, which must be taken before the driver can dispose of the subject."""
        if seq <= self._reached_seq and seq != INITIAL_SEQ:
            raise ReplaySubjectError(
                f"the driver took a checkpoint at seq {seq} after seq {self._reached_seq}"
            )
        self._reached_seq = seq
        claim_this_thread()
        if self._threads.when_quiet != RUNNING:
            self._threads.settle()
        self._payloads.handled_up_to(seq)
        return seq == self._last_seq
