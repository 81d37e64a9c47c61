"""The base class of drivers, and the engine's side of each run that one is given."""

from collections.abc import Sequence
from typing import Any, ClassVar

from lzreplay._replay.payloads import PayloadWatch
from lzreplay._replay.run import Run
from lzreplay._replay.subject import check_factory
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

    def stop(self) -> None:
        """Release what the batch used."""


class PlainDriver(Driver):
    """For subjects that no adapter accepts, which must have `apply(event)`."""

    formats = None

    def __init__(self, request: Request, source: Source) -> None:
        check_factory(request.subject)
        super().__init__(request, source)

    def replay(self, run: Run) -> None:
        run.follow(self.subject)


def drive(driver: Driver, run: Run) -> None:
    """Have the driver replay the run, and do each duty that it might forget."""
    watch = PayloadWatch(run) if run.source.format == "plain" and type(driver) is not PlainDriver else None
    if watch:
        run.events = watch.events()
    try:
        driver.replay(run)
        if run.is_going:
            run.end()
    except BaseException as error:
        if not isinstance(error, ReplayProofError | KeyboardInterrupt) and error is not run.raised:
            raise  # The driver's own fault, which must not pass for a finding.
        run.fail(error, *run.place)
    if watch and not run.followed:
        watch.finish()
    run.close()
    is_counted = driver.checkpoints_each_event and run.ended and not run.followed
    if is_counted and run.log and run.checkpoints != run.log.count:
        message = f"the driver took a checkpoint after {run.checkpoints:,} of {run.log.count:,} events"
        run.fail(ReplaySubjectError(message))
