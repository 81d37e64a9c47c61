"""All the inputs, under one set of conditions."""

import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from lzreplay._proof.inputs import machine
from lzreplay._proof.inputs.clock import PinnedClock
from lzreplay._proof.inputs.environment import Environment
from lzreplay._proof.inputs.file_copies import Shadows
from lzreplay._proof.inputs.file_rights import Ledger, Rights
from lzreplay._proof.inputs.guard import Contact, Guard
from lzreplay._proof.inputs.libraries import watch_libraries
from lzreplay._proof.inputs.outside import watch_outside
from lzreplay._proof.inputs.randomness import PinnedRandomness
from lzreplay._proof.reads import Reader


class Inputs:
    """They are left as they are, outside `installed`. `skipped` lists what could not take effect."""

    def __init__(
        self, reader: Reader, pinned: Collection[str], allowed: frozenset[Contact] | None, rights: Rights
    ) -> None:
        self.reader, self.rights = reader, rights
        self.ledger = Ledger(reader, rights)
        self.environment = Environment(reader, pinned)
        self.guard = Guard(reader, self.environment, allowed)
        self.skipped: set[str] = set()
        self._clock, self._randomness = PinnedClock(reader), PinnedRandomness(reader)

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            # A patch that the user's code has kept hold of goes back to the real thing.
            stack.callback(setattr, self.reader, "active", False)
            # First, so that the other patches see the paths that the subject gave.
            if self.rights.claims is not None:
                Shadows(self.ledger, self.skipped).install(stack)
            if not self.rights.ordinary:
                self._make_up(stack)
            watch_outside(stack, self.reader, self.guard, self.ledger)
            yield

    def _make_up(self, stack: ExitStack) -> None:
        if hasattr(time, "tzset"):
            machine.vary_zone(stack, self.reader.conditions.timezone)
        else:
            self.skipped.add("time zone (this system cannot change it)")
        try:
            self._clock.install(stack)
        except RuntimeError as error:
            self.skipped.add(f"clock ({error})")
        self._randomness.install(stack)
        self.environment.install(stack)
        machine.vary_listings(stack, self.reader)
        machine.vary_host(stack, self.reader)
        watch_libraries(stack, self.reader, self.guard, self.environment)

    def forget(self, stream: str) -> None:
        """The stream's next replay gets the same times and draws as its last."""
        self._clock.forget(stream)
        self._randomness.forget(stream)
