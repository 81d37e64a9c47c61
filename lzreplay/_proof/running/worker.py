"""A fresh interpreter's side of a trial."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import SourceFileLoader

from lzreplay._base.adapter_points import AdapterPoint, adapter_points, adopt_adapter_points
from lzreplay._base.notes import Topic
from lzreplay._base.patches import set_for_now
from lzreplay._base.user_code import counting_as_the_users, user_files
from lzreplay._check.session import Session
from lzreplay._proof.inputs.file_rights import NeedsOrdinaryRun, Rights
from lzreplay._proof.inputs.guard import Stop
from lzreplay._proof.inputs.installing import Inputs
from lzreplay._proof.reads import Reader
from lzreplay._proof.revision.old_code import OldCode, OldImports, check_old_run
from lzreplay._proof.revision.old_files import OldFiles
from lzreplay._proof.running.trial import Trial, TrialResult, perform
from lzreplay._workers import held, unpack
from lzreplay._workers.time_limit import TimeLimit
from lzreplay.errors import ReplayProofError

_DONE_WITHOUT = Topic("lacking_in_the_revision", "The revision lacks this code, and ran without it")


@dataclass(frozen=True)
class Setup:
    """`target` stays packed until the inputs are in place, since unpacking imports the user's modules."""

    target: bytes
    subjects: tuple[str, ...]
    old_code: OldCode | None
    timeout_s: float
    notes: dict[str, set[str]] = field(default_factory=dict)
    adapters: Sequence[AdapterPoint] = field(default_factory=adapter_points)


class NeverBegan(ReplayProofError):
    """A varied run could not import its modules or open its source. `last_variable` was read last."""

    def __init__(self, stop: Stop | None, last_variable: str) -> None:
        super().__init__(f"a run was stopped, as it {stop}" if stop else "a run could not begin")
        self.stop, self.last_variable = stop, last_variable


@contextmanager
def set_up(setup: Setup, trial: Trial, rights: Rights) -> Iterator[tuple[Session, Inputs, Setup]]:
    """What a worker holds until it is killed."""
    stack = ExitStack()
    if trial.quiet:
        # Whatever the subject prints has been shown once, by the control.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
    old_code = setup.old_code if trial.old else None
    adopt_adapter_points(setup.adapters)
    stack.enter_context(counting_as_the_users(setup.subjects))
    inputs = Inputs(Reader(trial.conditions, fresh=True), trial.pinned, trial.allowed, rights)
    stack.enter_context(inputs.installed())
    if setup.old_code:
        # No bytecode is written, and a sandbox imports its workflow again for each run.
        set_for_now(stack, SourceFileLoader, "source_to_code", cache(SourceFileLoader.source_to_code))
    if old_code:
        inputs.ledger.claims[os.path.realpath(old_code.root)] = "own"
        OldImports(old_code).install()
        OldFiles(old_code, inputs.reader).install(stack)
    try:
        with TimeLimit(setup.timeout_s), inputs.ledger.asking():
            folder = old_code and old_code.working_folder()
            session = stack.enter_context(unpack(setup.target)(folder=folder, old=trial.old))
    except NeedsOrdinaryRun:
        raise
    except BaseException:
        if inputs.guard.stops or trial.conditions.variables:
            stop, given = next(iter(inputs.guard.stops), None), inputs.environment.given
            raise NeverBegan(stop, next(reversed(given), "")) from None
        raise
    yield session, inputs, setup


def run_trial(trial: Trial) -> TrialResult:
    session, inputs, setup = held()
    with inputs.ledger.asking():
        outcome = perform(session, trial, inputs)
    outcome.files = list(user_files().values())
    if trial.old and setup.old_code:
        outcome.notes |= {**setup.notes, _DONE_WITHOUT: session.lacking}
        # The check runs git, which is not the subject's doing.
        with ExitStack() as aside:
            set_for_now(aside, inputs.reader, "active", False)
            outcome.notes |= check_old_run(setup.old_code)
    return outcome
