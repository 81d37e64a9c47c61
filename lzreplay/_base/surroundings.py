"""Remember the variables, folder and import path that a check began with."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Surroundings:
    """What an import may change: it can load a `.env` file, change folder or extend `sys.path`.

    A worker makes such changes for itself. If it inherited them, an old revision would run with
    the new one's settings.
    """

    variables: dict[str, str]
    folder: str
    path: list[str]


_remembered: ContextVar[Surroundings | None] = ContextVar("surroundings", default=None)


def starting_surroundings() -> Surroundings:
    """As they were when the outermost `remembering_surroundings` block began, or else as they are."""
    return _remembered.get() or Surroundings(
        dict(os.environ), os.getcwd(), [os.path.abspath(entry) for entry in sys.path]
    )


def starting_folder() -> str:
    return remembered.folder if (remembered := _remembered.get()) else os.getcwd()


@contextmanager
def remembering_surroundings() -> Iterator[None]:
    outer = _remembered.get()
    _remembered.set(starting_surroundings())
    try:
        yield
    finally:
        _remembered.set(outer)


@contextmanager
def working_in(folder: str) -> Iterator[None]:
    """Enter `folder`, and come back wherever the block goes."""
    before = os.getcwd()
    if folder != before:
        os.chdir(folder)
    try:
        yield
    finally:
        if os.getcwd() != before:
            os.chdir(before)
