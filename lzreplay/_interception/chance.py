"""The `random` module, and `os.urandom`, through which `secrets`, `uuid` and `SystemRandom` draw."""

import os
import random
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any, Protocol

from lzreplay._base.patches import set_for_now
from lzreplay._interception.in_place import redirect

# Taken now, since a test may later put a mock in the module.
_RANDOM_FUNCTIONS = {name: getattr(random, name) for name in random.__all__ if name.islower()}
_ENTROPY_FUNCTIONS = [getattr(os, name) for name in ("urandom", "getrandom") if hasattr(os, name)]


class Dealer(Protocol):
    def entropy(self, frame: FrameType | None) -> random.Random | None:
        """The generator that takes the place of the operating system's."""

    def draw(
        self, name: str, frame: FrameType | None, real: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Do the work of the `random` module's function `name`."""


def intercept_chance(stack: ExitStack, dealer: Dealer) -> None:
    def urandom(
        frame: FrameType | None, real: Callable[..., bytes], /, size: int, *more: Any, **named: Any
    ) -> bytes:
        generator = dealer.entropy(frame) if size > 0 else None
        return generator.randbytes(size) if generator else real(size, *more, **named)

    for function in _ENTROPY_FUNCTIONS:
        redirect(stack, function, urandom)
    for name, function in _RANDOM_FUNCTIONS.items():
        redirect(stack, function, partial(dealer.draw, name))


def intercept_seeding(stack: ExitStack, dealer: Dealer) -> None:
    """A `random.Random` that is given no seed takes one from the dealer."""
    seed = random.Random.seed

    def seed_unless_given(generator: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None and (entropy := dealer.entropy(sys._getframe(1))):
            a = entropy.getrandbits(128)
        seed(generator, a, version)

    set_for_now(stack, random.Random, "seed", seed_unless_given)
