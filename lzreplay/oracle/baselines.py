"""Write outcomes, one named fixture at a time. Nothing here takes a folder or a pattern to rewrite."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lzreplay._base.atomic import atomic_path
from lzreplay._workers.time_limit import TIMEOUT_S
from lzreplay.errors import ReplayProofError, ReplayUsageError
from lzreplay.oracle.corpus import OutcomeChange, crash_difference, differences
from lzreplay.oracle.documents import Fixture, Outcome, Submission, as_json
from lzreplay.oracle.engine import EngineFactory, build_engine
from lzreplay.oracle.pairs import FixturePair
from lzreplay.oracle.playthrough import Unrunnable, play, resolve_version

# Narrower than what reports hide: here a false alarm, as on http://host:80/@ada, would refuse a good fixture.
_URL_WITH_PASSWORD = re.compile(rb'://[^/\s:@"]*:[^/?\s@"]+@')


class ReplayCaptureError(ReplayProofError):
    """The engine raised, or did not repeat itself, so there is no outcome to keep."""

    def __init__(self, message: str, difference: OutcomeChange) -> None:
        super().__init__(message)
        self.difference = difference


@dataclass(frozen=True)
class AcceptedFixture:
    """`earlier_outcome` is None if its file was missing or malformed."""

    pair: FixturePair
    fixture: Fixture
    outcome: Outcome
    earlier_fixture: Fixture
    earlier_outcome: Outcome | None

    @property
    def outcome_changed(self) -> bool:
        earlier = self.earlier_outcome
        if earlier is None or earlier.decisions != self.outcome.decisions:
            return True
        return bool(differences(earlier, self.outcome))


def accept_fixture(
    engine: EngineFactory, path: str | os.PathLike[str], *, timeout_s: float | None = TIMEOUT_S
) -> AcceptedFixture:
    """Regenerate the outcome of the fixture at `path`, and update its `capturedUnder`."""
    pair = FixturePair.at(Path(path))
    if Path(path).is_dir() and not pair.present_paths():
        raise ReplayUsageError(f"{path} is a folder. Name one fixture: each change is reviewed on its own.")
    earlier_fixture = Fixture.load(pair.fixture_path)
    earlier_outcome = None
    with suppress(ReplayProofError):
        earlier_outcome = Outcome.load(pair.outcome_path)
    fixture, outcome = capture(engine, earlier_fixture, timeout_s)
    accepted = AcceptedFixture(pair, fixture, outcome, earlier_fixture, earlier_outcome)
    changed: dict[Path, Fixture | Outcome] = {}
    # A file that still says the right thing keeps its layout.
    if fixture.captured_under != earlier_fixture.captured_under:
        changed[pair.fixture_path] = fixture
    if accepted.outcome_changed:
        changed[pair.outcome_path] = outcome
    _write_together(changed, overwrite=True)
    return accepted


def add_fixture(
    engine: EngineFactory,
    folder: str | os.PathLike[str],
    name: str,
    submissions: Iterable[Submission],
    *,
    config: Mapping[str, Any] | None = None,
    campaign_version: str | None = None,
    timeout_s: float | None = TIMEOUT_S,
) -> Outcome:
    """Run `submissions`, and save them and their outcome as a new pair."""
    pair = FixturePair.new(Path(folder), name)
    fixture = new_fixture(engine, pair.name, submissions, config, campaign_version)
    fixture, outcome = capture(engine, fixture, timeout_s)
    write_new_pair(pair, fixture, outcome)
    return outcome


def new_fixture(
    engine: EngineFactory,
    name: str,
    submissions: Iterable[Submission],
    config: Mapping[str, Any] | None,
    campaign_version: str | None,
) -> Fixture:
    """A fixture as it will be read back, pinned to its content version."""
    own_config = exact_json(config or {}, "config")
    built = build_engine(engine)
    version = resolve_version(built, own_config, campaign_version)
    fixture = Fixture(
        name=name,
        config=own_config,
        campaign_version=require_runnable(version) or None,
        captured_under=built.version,
        submissions=tuple(
            Submission(each.action_id, exact_json(each.params, f"the params of `{each.action_id}`"))
            for each in submissions
        ),
    )
    data = fixture.to_bytes()
    if _URL_WITH_PASSWORD.search(data):
        raise ReplayUsageError("the config or params hold a URL with a password, which must not be committed")
    return Fixture.from_bytes(data, f"fixture {name}")


def exact_json(mapping: Mapping[str, Any] | None, what: str) -> Any:
    """A copy of `mapping`, refused unless a file gives the engine equal values back."""
    if mapping is None:
        return None
    try:
        copied = as_json(dict(mapping))
    except ValueError as error:
        raise ReplayUsageError(f"{what} must be JSON data: {error}") from error
    for key, value in mapping.items():
        if key not in copied or copied[key] != value:
            raise ReplayUsageError(
                f"{what} must be JSON data, and {key!r}: {value!r} would not be read back as it is. "
                "Use text, numbers, booleans, None, lists, and dicts with text keys."
            )
    return copied


def require_runnable(version: str | Unrunnable) -> str:
    if isinstance(version, Unrunnable):
        raise ReplayUsageError(f"the fixture cannot run ({version})")
    return version


def capture(
    engine: EngineFactory, fixture: Fixture, timeout_s: float | None = TIMEOUT_S
) -> tuple[Fixture, Outcome]:
    """Play twice, since an outcome that holds a random id or the time would never match again."""
    outcomes = []
    for _ in range(2):
        built = build_engine(engine)
        version = require_runnable(resolve_version(built, fixture.config, fixture.campaign_version))
        outcome, crash = play(built, fixture, version, timeout_s)
        if crash:
            raise ReplayCaptureError(
                f"{str(crash).rstrip('.')}. Neither an exception nor a hang is recorded as an outcome",
                crash_difference(crash),
            ) from crash.error
        outcomes.append(outcome)
    if unsteady := differences(outcomes[0], outcomes[1]):
        raise ReplayCaptureError(
            f"two runs of the same fixture disagree: {unsteady[0]}. Look for a clock, a random id, "
            "or state that outlives a run",
            unsteady[0],
        )
    return replace(fixture, captured_under=built.version), outcome


def write_new_pair(pair: FixturePair, fixture: Fixture, outcome: Outcome) -> None:
    if present := pair.present_paths():
        raise ReplayUsageError(
            f"{present[0]} already exists. Choose another name, or update it with `lzreplay corpus accept`."
        )
    try:
        pair.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ReplayUsageError(f"cannot make the folder {pair.folder}: {error.strerror}") from error
    _write_together({pair.fixture_path: fixture, pair.outcome_path: outcome}, overwrite=False)


def _write_together(documents: Mapping[Path, Fixture | Outcome], *, overwrite: bool) -> None:
    """Draft every file before any takes its place, so that a full disk changes none.

    They are then renamed in order. With the fixture first, a kill in between leaves a pair that still
    fails, and that one more `accept` completes.
    """
    with ExitStack() as drafts:
        for path, document in reversed(list(documents.items())):
            data = document.to_bytes()
            type(document).from_bytes(data, str(path))  # Never write what the reader would refuse.
            with drafts.enter_context(atomic_path(path, overwrite=overwrite)).open("wb") as draft:
                draft.write(data)
                draft.flush()
                os.fsync(draft.fileno())
