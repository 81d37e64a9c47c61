"""Where trials run: each in a fresh interpreter, or all in this process."""

import os
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from lzreplay.errors import ReplayProofError, ReplayWorkerError
from lzreplay.interpreter import CannotSend, Interpreter, WorkerDied, WorkerSilent, pack
from lzreplay.proof import whereabouts
from lzreplay.proof.conditions import Conditions
from lzreplay.proof.inputs.ledger import Claim, NeedsOrdinaryRun, Rights, made_by, remove
from lzreplay.proof.inputs.together import Inputs
from lzreplay.proof.old_code import OldCode
from lzreplay.proof.reads import Reader
from lzreplay.proof.trial import Outcome, Trial, perform
from lzreplay.proof.worker import Setup, run_trial, set_up
from lzreplay.replay.session import Session
from lzreplay.user_code import subject_modules

MOST_AT_ONCE = 6
# Opening a large source is slow, and is no fault of the subject's.
_PATIENCE_WITH_THE_SOURCE = 20
_POLL_S = 0.2
# The stand-ins belong to the whole process.
_one_at_a_time = threading.RLock()


class Lab(Protocol):
    fresh: bool
    # How many trials may run at once.
    width: int

    def run(self, trials: Iterable[Trial]) -> Generator[Outcome, None, None]:
        """Outcomes in order. Close it to drop the rest. A crash or a hang raises `ReplayWorkerError`."""


def run_all(lab: Lab, *trials: Trial) -> list[Outcome]:
    return list(lab.run(trials))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _CarefulLab(ABC):
    """Makes one ordinary run, the first time that a trial is about to destroy a file, and then goes on."""

    def __init__(self) -> None:
        self._first: Trial | None = None
        self._claims: Mapping[str, Claim] | None = None
        self._made: list[str] = []

    def run(self, trials: Iterable[Trial]) -> Generator[Outcome, None, None]:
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

    def _claims_of_an_ordinary_run(self, first: Trial) -> Mapping[str, Claim]:
        # Code that keeps its newest few logs would count those that were named by a made-up date.
        remove(self._made)
        try:
            (outcome,) = self._run([Trial(first.plan, first.streams)], Rights(ordinary=True))
        except ReplayProofError:
            # The trial that asked will meet the same fault, and report it.
            return {}
        return outcome.claims

    @abstractmethod
    def _run(self, trials: Iterable[Trial], rights: Rights) -> Generator[Outcome, None, None]: ...


class ThisProcess(_CarefulLab):
    fresh = False
    width = 1

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def _run(self, trials: Iterable[Trial], rights: Rights) -> Generator[Outcome, None, None]:
        for trial in trials:
            with _one_at_a_time, tempfile.TemporaryDirectory(prefix="lzreplay-") as folder:
                inputs = self._inputs(trial, replace(rights, folder=folder))
                try:
                    with inputs.installed(), inputs.ledger.asking():
                        outcome = perform(self._session, trial, inputs)
                finally:
                    self._made += made_by(inputs.rights)
            yield outcome

    def run_as_it_is(self, trial: Trial) -> Outcome:
        """With the real clock and randomness, as `record` would."""
        return perform(self._session, trial, self._inputs(trial, Rights()))

    def _inputs(self, trial: Trial, rights: Rights) -> Inputs:
        return Inputs(Reader(trial.conditions, fresh=False), trial.pinned, trial.allowed, rights)


class FreshInterpreters(_CarefulLab):
    fresh = True

    def __init__(self, session: Session, width: int, old_code: OldCode | None = None) -> None:
        super().__init__()
        self.width, self._timeout_s = width, session.check.timeout_s
        with _naming_the_way_out():
            # The old revision must get nothing from the new one's modules.
            target = pack(session.for_workers(), inherit=old_code is None)
        self._setup = Setup(target, subject_modules(), old_code)
        self._kept: dict[tuple[Conditions, bool], _Worker] | None = None

    def _run(self, trials: Iterable[Trial], rights: Rights) -> Generator[Outcome, None, None]:
        busy: deque[_Worker] = deque()
        try:
            for trial in trials:
                busy.append(self._worker(trial, rights))
                busy[-1].begin(trial)
                if len(busy) >= self.width:
                    yield self._finish(busy)
            while busy:
                yield self._finish(busy)
        finally:
            for worker in busy:
                worker.close()

    @contextmanager
    def keeping_workers(self) -> Iterator[None]:
        """Trials under the same conditions share an interpreter. That is quick, but they are not cold."""
        self._kept = {}
        try:
            yield
        finally:
            for worker in self._kept.values():
                worker.close()
            self._kept = None

    def _worker(self, trial: Trial, rights: Rights) -> "_Worker":
        if self._kept and not rights.ordinary and (trial.conditions, trial.old) in self._kept:
            return self._kept.pop((trial.conditions, trial.old))
        return _Worker(self._setup, trial, rights, self._made)

    def _finish(self, busy: "deque[_Worker]") -> Outcome:
        outcome = busy[0].outcome(self._timeout_s)
        worker, key = busy.popleft(), (outcome.trial.conditions, outcome.trial.old)
        if self._kept is None or worker.rights.ordinary or self._kept.setdefault(key, worker) is not worker:
            worker.close()
        return outcome


class _Worker:
    def __init__(self, setup: Setup, trial: Trial, rights: Rights, made: list[str]) -> None:
        """On closing, it adds the files that it made to `made`."""
        self._old_code = setup.old_code if trial.old else None
        environment = {"PYTHONHASHSEED": str(trial.conditions.hash_seed)}
        if setup.old_code:
            environment["PYTHONDONTWRITEBYTECODE"] = "1"
        with ExitStack() as stack:
            self._page = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lzreplay-")), "place")
            self.rights = replace(rights, folder=str(self._page.parent))
            stack.callback(lambda: made.extend(made_by(self.rights)))
            self._page.write_bytes(whereabouts.BLANK)
            self._interpreter = stack.enter_context(closing(Interpreter(environment, inherit=False)))
            self._setting_up: tuple[Setup, Trial] | None = setup, trial
            self.close = stack.pop_all().close

    def begin(self, trial: Trial) -> None:
        if self._setting_up:
            self._interpreter.submit(set_up, *self._setting_up, self._page, self.rights)
            self._setting_up = None
        self._interpreter.submit(run_trial, trial)

    def outcome(self, timeout_s: float) -> Outcome:
        try:
            with _naming_the_way_out():
                return self._wait(timeout_s)
        except ReplayProofError as error:
            if self._old_code and not isinstance(error, NeedsOrdinaryRun):
                raise self._old_code.blamed_for(error) from error
            raise

    def _wait(self, timeout_s: float) -> Outcome:
        page, moved_at = whereabouts.BLANK, time.monotonic()
        while True:
            try:
                outcome: Outcome = self._interpreter.receive(_POLL_S)
                return outcome
            except WorkerDied as death:
                raise ReplayWorkerError(f"{death} {whereabouts.describe(self._page.read_bytes())}") from None
            except WorkerSilent:
                if page != (page := self._page.read_bytes()):
                    moved_at = time.monotonic()
            limit_s = timeout_s * (1 if whereabouts.is_in_subject(page) else _PATIENCE_WITH_THE_SOURCE)
            if time.monotonic() - moved_at > limit_s:
                raise ReplayWorkerError(
                    f"a worker process hung for {limit_s:g} s {whereabouts.describe(page)}. "
                    "If it is only slow, give a longer --timeout."
                )


@contextmanager
def _naming_the_way_out() -> Iterator[None]:
    try:
        yield
    except CannotSend as error:
        raise CannotSend(
            f"{error}. Define the subject at the top of a module, with a log or a path as its source, "
            "or pass fresh=False for a weaker proof within this process."
        ) from error
