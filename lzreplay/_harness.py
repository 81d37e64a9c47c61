"""The front door for Python callers."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, Unpack

from lzreplay._actions.export import Export
from lzreplay._actions.record import Record
from lzreplay._actions.running import Action, run
from lzreplay._actions.verify import Verify
from lzreplay._check.check import Check
from lzreplay._check.report import Report
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._workers.time_limit import in_own_thread
from lzreplay.errors import ReplayUsageError

Texts = str | Iterable[str]

if TYPE_CHECKING:
    # A type checker cannot read entry points, so the adapters that come with lzreplay declare their keywords.
    from lzreplay_adapters.keywords import AdapterKeywords

    class Keywords(AdapterKeywords, total=False):
        """The settings of a `Check`. `options` holds those of an adapter from another package."""

        adapter: str | None
        against: str | None
        allow_appended: bool
        allow_deleted: bool
        allow_new: bool
        encrypt_with: object
        exclude_stream: object
        exclude_type: Texts
        ignore: Texts
        jobs: int
        max_events: int | None
        observe: Texts
        old_subject: str | None
        options: Mapping[str, object]
        pin_env: Texts
        reach: bool
        reach_data: str | os.PathLike[str] | None
        redact: bool
        rename: Mapping[str, str] | Texts
        replays: int
        require_reach: bool
        scheduler: str | None
        scratch_db: str | None
        scrub: str | Callable[[Any], Any] | None
        setup: str | Callable[[], object] | None
        show_values: bool
        stream: object
        streams: object
        timeout: float
        timeout_s: float
        values: bool


_P = ParamSpec("_P")
_Result = TypeVar("_Result")


def _in_thread(
    method: Callable[Concatenate[ReplayHarness, _P], _Result],
) -> Callable[Concatenate[ReplayHarness, _P], Coroutine[Any, Any, _Result]]:
    async def awaitable(harness: ReplayHarness, /, *args: _P.args, **kwargs: _P.kwargs) -> _Result:
        """The method of the same name without the `a`, run in a thread so that the event loop goes on."""
        import asyncio

        return await asyncio.wrap_future(in_own_thread(partial(method, harness, *args, **kwargs)))

    return awaitable


class ReplayHarness:
    """Replays logs through one subject.

    `subject` is a factory, anything that an adapter replays, or the `module:name` of one. A `log`
    is a `ReplayLog`, a path, a URL, or an object that an adapter reads. The keywords are the
    commands' options, with underscores for hyphens. `report` describes the last check, with what
    it ignored or left out.
    """

    def __init__(self, subject: Any, stride: int = 1, **keywords: Unpack[Keywords]) -> None:
        self._check = Check(subject, stride=stride).with_keywords(**keywords)
        self.stride = stride
        self.report: Report | None = None

    def record(self, log: Any, *, timeout_s: float | None = None) -> ReplayFingerprint:
        return _fingerprint_of(self._run(Record(), log, timeout_s=timeout_s))

    def extend(
        self, log: Any, fingerprint: ReplayFingerprint, *, timeout_s: float | None = None
    ) -> ReplayFingerprint:
        """Verify `fingerprint`, and return one that also covers the events that the log has gained."""
        report = self._run(Record(extend=True), log, fingerprint=_loaded(fingerprint), timeout_s=timeout_s)
        return _fingerprint_of(report)

    def verify(
        self,
        log: Any,
        fingerprint: ReplayFingerprint,
        *,
        allow_appended: bool | None = None,
        timeout_s: float | None = None,
    ) -> ReplayFingerprint:
        """Return `fingerprint` if the replay matches it, and raise otherwise."""
        self._verify(log, fingerprint, allow_appended, timeout_s).raise_unless_passed()
        return fingerprint

    def check(
        self,
        log: Any,
        fingerprint: ReplayFingerprint,
        *,
        allow_appended: bool | None = None,
        timeout_s: float | None = None,
    ) -> tuple[ReplayDivergence, ...]:
        """Like `verify`, but divergences are returned. Mismatches and errors are still raised."""
        report = self._verify(log, fingerprint, allow_appended, timeout_s)
        if report.outcome != "divergent":
            report.raise_unless_passed()
        return tuple(report.findings)

    def prove(
        self,
        log: Any,
        *,
        replays: int | None = None,
        fresh: bool = True,
        timeout_s: float | None = None,
        pin_env: Texts = (),
    ) -> ReplayFingerprint:
        """Raise unless the replay depends on its log alone. `fresh=False` stays in this process."""
        from lzreplay._actions.prove import Prove

        pinned = (*self._check.pin_env, *([pin_env] if isinstance(pin_env, str) else pin_env))
        report = self._run(Prove(), log, replays=replays, fresh=fresh, timeout_s=timeout_s, pin_env=pinned)
        return _fingerprint_of(report)

    def compare(self, log: Any, against: str | None = None, *, timeout_s: float | None = None) -> Report:
        """Raise unless the working tree replays the log as the git revision `against` does."""
        from lzreplay._actions.compare import Compare

        report = self._run(Compare(), log, against=against, timeout_s=timeout_s)
        report.raise_unless_passed()
        return report

    def shrink(
        self,
        log: Any,
        output: str | os.PathLike[str] | None = None,
        *,
        against: str | None = None,
        label: str | None = None,
        overwrite: bool = False,
        timeout_s: float | None = None,
    ) -> Report:
        """Write a minimal log that diverges, with a test. The report's `details` name the files."""
        from lzreplay._actions.shrink import Shrink

        action = Shrink(Path(output) if output else None, label, overwrite)
        report = self._run(action, log, against=against, timeout_s=timeout_s)
        if report.outcome != "divergent":
            report.raise_unless_passed()
        return report

    def export(self, log: Any, output: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Save the log as files that give the same log digests."""
        self._run(Export(Path(output), overwrite), log).raise_unless_passed()
        return Path(output)

    def sample(
        self,
        log: Any,
        output: str | os.PathLike[str],
        *,
        max_events: int | None = None,
        overwrite: bool = False,
    ) -> Report:
        """Save a few streams that cover what the log does, or add to the sample that is at `output`."""
        from lzreplay._actions.sample import Sample

        report = self._run(Sample(Path(output), overwrite), log, max_events=max_events)
        report.raise_unless_passed()
        return report

    arecord = _in_thread(record)
    aextend = _in_thread(extend)
    averify = _in_thread(verify)
    acheck = _in_thread(check)
    aprove = _in_thread(prove)
    acompare = _in_thread(compare)
    ashrink = _in_thread(shrink)
    aexport = _in_thread(export)
    asample = _in_thread(sample)

    def _verify(
        self, log: Any, fingerprint: ReplayFingerprint, allow_appended: bool | None, timeout_s: float | None
    ) -> Report:
        return self._run(
            Verify(),
            log,
            fingerprint=_loaded(fingerprint),
            allow_appended=allow_appended,
            timeout_s=timeout_s,
        )

    def _run(self, action: Action, log: Any, **keywords: Any) -> Report:
        check = self._check.with_keywords(source=log, **keywords)
        self.report = run(check, action, on_terminal=sys.stderr.isatty())
        return self.report


def _loaded(fingerprint: object) -> ReplayFingerprint:
    if not isinstance(fingerprint, ReplayFingerprint):
        raise ReplayUsageError(
            f"expected a ReplayFingerprint, not a {type(fingerprint).__name__}. "
            "For a file, use ReplayFingerprint.load(path)."
        )
    return fingerprint


def _fingerprint_of(report: Report) -> ReplayFingerprint:
    report.raise_unless_passed()
    assert report.fingerprint
    return report.fingerprint
