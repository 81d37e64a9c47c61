"""Capture a fixture from a test, or while reproducing a bug report."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lzreplay.oracle.baselines import (
    ReplayCaptureError,
    capture,
    exact_json,
    new_fixture,
    require_runnable,
    write_new_pair,
)
from lzreplay.oracle.corpus import differences
from lzreplay.oracle.documents import Fixture, Outcome, Submission
from lzreplay.oracle.engine import EngineFactory, Run, build_engine
from lzreplay.oracle.pairs import FixturePair
from lzreplay.oracle.playthrough import Playthrough, resolve_version, start_run


class Recorder:
    """A `Run` that passes each submission on to `run`, and remembers it.

    Without `run`, it starts one as the corpus runner would. A run that is given must have been started
    from `config`, and have had no submissions yet.
    """

    def __init__(
        self,
        engine: EngineFactory,
        config: Mapping[str, Any] | None = None,
        *,
        campaign_version: str | None = None,
        run: Run | None = None,
    ) -> None:
        self._engine = engine
        self._config = exact_json(config or {}, "config")
        built = build_engine(engine)
        self._version = require_runnable(resolve_version(built, self._config, campaign_version))
        self.run = start_run(built, self._config, self._version) if run is None else run
        self._submissions: list[Submission] = []
        self._playthrough = Playthrough()

    def submit(self, action_id: str, params: Mapping[str, Any] | None = None) -> None:
        own_params = exact_json(params or {}, f"the params of `{action_id}`")
        self._submissions.append(Submission(action_id, own_params or None))
        if rejection := self._playthrough.submit(self.run, action_id, own_params):
            raise rejection

    def status(self) -> str:
        return self.run.status()

    def achievements(self) -> Iterable[str]:
        return self.run.achievements()

    def terminal(self) -> object:
        return self.run.terminal()

    def fixture(self, name: str) -> Fixture:
        """The inputs alone, which can be saved even if the last submission raised."""
        return new_fixture(self._engine, name, self._submissions, self._config, self._version or None)

    def save(self, folder: str | os.PathLike[str], name: str) -> Path:
        """Write a new pair, and return the fixture's path.

        A pair that exists is never replaced. If it says the same, there is nothing to do, so a test may
        call this on every run.
        """
        pair = FixturePair.new(Path(folder), name)
        fixture, outcome = capture(self._engine, self.fixture(pair.name))
        if unlike := differences(self._playthrough.conclude(self.run), outcome):
            raise ReplayCaptureError(
                f"a replay disagrees with the recorded run: {unlike[0]}. "
                "Was the run started from another config or seed, or changed without the recorder?",
                unlike[0],
            )
        if not (pair.present_paths() and _already_holds(pair, fixture, outcome)):
            write_new_pair(pair, fixture, outcome)
        return pair.fixture_path


def _already_holds(pair: FixturePair, fixture: Fixture, outcome: Outcome) -> bool:
    saved_fixture, saved_outcome = pair.load()
    same_inputs = replace(saved_fixture, captured_under=fixture.captured_under) == fixture
    return same_inputs and not differences(saved_outcome, outcome)
