"""Where trials run: each in a fresh interpreter, or all in this process."""

import os
import tempfile
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from lzreplay._base.user_code import subject_modules
from lzreplay._check.session import Session
from lzreplay._proof.inputs.file_rights import FileClaim, NeedsOrdinaryRun, Rights, made_by, remove
from lzreplay._proof.inputs.installing import Inputs
from lzreplay._proof.reads import Reader
from lzreplay._proof.revision.old_code import OldCode
from lzreplay._proof.revision.sides import checks_of_both_sides
from lzreplay._proof.running.trial import Trial, TrialResult, perform
from lzreplay._proof.running.worker import Setup, run_trial, set_up
from lzreplay._workers import CannotSend, Pool, Worker, pack
from lzreplay.errors import ReplayProofError

MOST_AT_ONCE = 6
# The patches belong to the whole process.
_one_at_a_time = threading.RLock()


def run_all(runner: "Runner", *trials: Trial) -> list[TrialResult]:
    return list(runner.run(trials))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runner(ABC):
    """Runs trials. The first time that one is about to destroy a file, it makes one ordinary run."""

    fresh: bool

    def __init__(self, width: int = 1) -> None:
        self.width = width
        self._first: Trial | None = None
        self._claims: Mapping[str, FileClaim] | None = None
        self._made: list[str] = []

    def narrow(self) -> bool:
        """Run one trial at a time from now on. Returns whether that is a change."""
        was_wide, self.width = self.width > 1, 1
        return was_wide

    def run(self, trials: Iterable[Trial]) -> Generator[TrialResult, None, None]:
        """Results in order. Close it to drop the rest. A crash or a hang raises `ReplayWorkerError`."""
        pending = deque(trials)
        while pending:
            self._first = self._first or pending[0]
            try:
                with closing(self._run(list(pending), Rights(claims=self._claims))) as outcomes:
                    for outcome in outcomes:
                        pending.popleft()
                        yield outcome
            except NeedsOrdinaryRun:
                if self._claims is None:
                    self._claims = self._claims_of_an_ordinary_run(self._first)

    def _claims_of_an_ordinary_run(self, first: Trial) -> Mapping[str, FileClaim]:
        # Code that keeps its newest few logs would count those that were named by a made-up date.
        remove(self._made)
        try:
            (outcome,) = self._run([Trial(first.plan, first.streams)], Rights(ordinary=True))
        except ReplayProofError:
            # The trial that asked will meet the same fault, and report it.
            return {}
        return outcome.claims

    @abstractmethod
    def _run(self, trials: list[Trial], rights: Rights) -> Generator[TrialResult, None, None]: ...


class ThisProcess(Runner):
    fresh = False

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def _run(self, trials: list[Trial], rights: Rights) -> Generator[TrialResult, None, None]:
        for trial in trials:
            with _one_at_a_time, tempfile.TemporaryDirectory(prefix="lzreplay-") as folder:
                inputs = self._inputs(trial, replace(rights, folder=folder))
                try:
                    with inputs.installed(), inputs.ledger.asking():
                        outcome = perform(self._session, trial, inputs)
                finally:
                    self._made += made_by(inputs.rights)
            yield outcome

    def run_as_it_is(self, trial: Trial) -> TrialResult:
        """With the real clock and randomness, as `record` would."""
        return perform(self._session, trial, self._inputs(trial, Rights()))

    def _inputs(self, trial: Trial, rights: Rights) -> Inputs:
        return Inputs(Reader(trial.conditions, fresh=False), trial.pinned, trial.allowed, rights)


class FreshInterpreters(Runner):
    fresh = True

    def __init__(self, session: Session, width: int, old_code: OldCode | None = None) -> None:
        super().__init__(width)
        old, new, notes = checks_of_both_sides(session, old_code) if old_code else (None, None, {})
        try:
            # The old revision must get nothing from the new one's modules.
            target = pack(session.for_workers(new), inherit=old_code is None)
            old_target = pack(session.for_workers(old), inherit=False) if old else target
        except CannotSend as error:
            raise _with_the_way_out(error) from error
        self._setup = Setup(target, subject_modules(), old_code, session.check.timeout_s)
        self._old_setup = replace(self._setup, target=old_target, notes=notes)
        self._kept: Pool[Trial] | None = None

    @contextmanager
    def keeping_workers(self) -> Iterator[None]:
        """Trials under the same conditions share an interpreter. That is quick, but they are not cold."""

        def start(trial: Trial) -> Worker:
            return self._start(Rights(claims=self._claims), trial)

        with Pool(self.width, start, kind=lambda trial: (trial.conditions, trial.old)) as self._kept:
            try:
                yield
            finally:
                self._kept = None

    def _run(self, trials: list[Trial], rights: Rights) -> Generator[TrialResult, None, None]:
        kept = None if rights.ordinary else self._kept
        pool = kept or Pool(self.width, partial(self._start, rights))
        with closing(pool.attempt(run_trial, trials)) as outcomes:
            for trial, outcome in zip(trials, outcomes, strict=True):
                if not isinstance(outcome, ReplayProofError):
                    yield outcome
                    continue
                error = _with_the_way_out(outcome) if isinstance(outcome, CannotSend) else outcome
                if trial.old and self._setup.old_code and not isinstance(error, NeedsOrdinaryRun):
                    raise self._setup.old_code.blamed_for(error) from error
                raise error

    def _start(self, rights: Rights, trial: Trial) -> Worker:
        environment = {"PYTHONHASHSEED": str(trial.conditions.hash_seed)}
        if self._setup.old_code:
            environment["PYTHONDONTWRITEBYTECODE"] = "1"
        worker = Worker(environment, inherit=False)
        own = replace(rights, folder=worker.folder)
        worker.holding = partial(set_up, self._old_setup if trial.old else self._setup, trial, own)
        worker.on_close.callback(lambda: self._made.extend(made_by(own)))
        return worker


def _with_the_way_out(error: CannotSend) -> CannotSend:
    return CannotSend(
        f"{error}. Define the subject at the top of a module, with a log or a path as its source, "
        "or pass fresh=False for a weaker proof within this process."
    )
