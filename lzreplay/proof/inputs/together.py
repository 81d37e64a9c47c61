"""All the inputs, under one set of conditions."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from lzreplay.proof.inputs import host, listings, outside, timezone
from lzreplay.proof.inputs.clock import Clock
from lzreplay.proof.inputs.environment import Environment
from lzreplay.proof.inputs.guard import Contact, Guard
from lzreplay.proof.inputs.randomness import Randomness
from lzreplay.proof.reads import Reader


class Inputs:
    """They are left as they are, outside `installed`. `skipped` lists what could not take effect."""

    def __init__(self, reader: Reader, pinned: Collection[str], allowed: frozenset[Contact] | None) -> None:
        self.reader = reader
        self.environment = Environment(reader, pinned)
        self.guard = Guard(reader, self.environment, allowed)
        self.skipped: set[str] = set()
        self._clock, self._randomness = Clock(reader), Randomness(reader)

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            # A stand-in that the user's code has kept hold of goes back to the real thing.
            stack.callback(setattr, self.reader, "active", False)
            timezone.install(stack, self.reader.conditions.timezone)
            if not timezone.CAN_VARY:
                self.skipped.add("time zone (this system cannot change it)")
            try:
                self._clock.install(stack)
            except RuntimeError as error:
                self.skipped.add(f"clock ({error})")
            self._randomness.install(stack)
            self.environment.install(stack)
            listings.install(stack, self.reader)
            host.install(stack, self.reader)
            outside.install(stack, self.reader, self.guard)
            yield

    def forget(self, stream: str) -> None:
        """The stream's next replay gets the same times and draws as its last."""
        self._clock.forget(stream)
        self._randomness.forget(stream)
