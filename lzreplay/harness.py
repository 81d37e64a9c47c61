"""The front door for Python callers."""

import io
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from lzreplay.errors import ReplayUsageError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.fingerprint.fingerprint import ReplayFingerprint
from lzreplay.fingerprint.labels import LabelRules, parse_renames
from lzreplay.fingerprint.log import ReplayEvent, ReplayLog
from lzreplay.replay.executors import Workers
from lzreplay.replay.privacy import as_shown
from lzreplay.replay.record import record_source
from lzreplay.replay.report import Report
from lzreplay.replay.run import Plan
from lzreplay.replay.session import Target
from lzreplay.replay.time_limit import TIMEOUT_S
from lzreplay.replay.verify import as_recorded, verify_source

_P = ParamSpec("_P")
_Result = TypeVar("_Result")


def _in_thread(
    method: Callable[Concatenate["ReplayHarness", _P], _Result],
) -> Callable[Concatenate["ReplayHarness", _P], Coroutine[Any, Any, _Result]]:
    async def awaitable(harness: "ReplayHarness", /, *args: _P.args, **kwargs: _P.kwargs) -> _Result:
        """The method of the same name without the `a`, run in a thread so that the event loop goes on."""
        import asyncio

        return await asyncio.to_thread(method, harness, *args, **kwargs)

    return awaitable


class ReplayHarness:
    """Replays logs through one subject.

    `subject` is a factory, an `eventsourcing` application class, Temporal workflows, or the
    `module:name` of one. A `log` is a `ReplayLog`, a path, a URL, or an object that an adapter
    reads. The keyword arguments are the command's options, with underscores for hyphens.
    `report` describes the last check, with what it ignored or left out.
    """

    def __init__(
        self,
        subject: Any,
        stride: int = 1,
        *,
        values: bool = False,
        ignore: str | Iterable[str] = (),
        rename: Mapping[str, str] | str | Iterable[str] = (),
        streams: str | Iterable[str] = (),
        pin_env: str | Iterable[str] = (),
        jobs: int = 1,
        scheduler: str | None = None,
        redact: bool = False,
        show_values: bool = False,
        **options: Any,
    ) -> None:
        renames = dict(rename) if isinstance(rename, Mapping) else parse_renames(_texts(rename))
        self._plan = Plan("verify", stride, LabelRules(_texts(ignore), renames))
        self._subject, self._values, self._streams = subject, values, _texts(streams)
        self._options = {name: value for name, value in options.items() if value is not None}
        self._workers, self._pin_env = Workers(jobs, scheduler), _texts(pin_env)
        self._redact, self._show_values = redact, show_values
        self.report: Report | None = None

    @property
    def stride(self) -> int:
        return self._plan.stride

    def record(self, log: Any, *, timeout_s: float = TIMEOUT_S) -> ReplayFingerprint:
        plan = replace(self._plan, purpose="record")
        file = io.BytesIO()
        with self._target(log).open() as session:
            report = record_source(
                session, plan, file, values=self._values, workers=self._workers, timeout_s=timeout_s
            )
        self._keep(report).raise_unless_passed()
        return ReplayFingerprint(file)

    def verify(
        self,
        log: Any,
        fingerprint: ReplayFingerprint,
        *,
        allow_appended: bool = False,
        timeout_s: float = TIMEOUT_S,
    ) -> ReplayFingerprint:
        """Return `fingerprint` if the replay matches it, and raise otherwise."""
        self._verify(log, fingerprint, allow_appended, timeout_s).raise_unless_passed()
        return fingerprint

    def check(
        self,
        log: Any,
        fingerprint: ReplayFingerprint,
        *,
        allow_appended: bool = False,
        timeout_s: float = TIMEOUT_S,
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
        replays: int = 2,
        fresh: bool = True,
        timeout_s: float = TIMEOUT_S,
        pin_env: str | Iterable[str] = (),
    ) -> ReplayFingerprint:
        """Raise unless the replay depends on its log alone. `fresh=False` stays in this process."""
        from lzreplay.proof import prove_target

        plan = Plan("prove", self.stride, LabelRules(self._plan.rules.ignore))
        report = prove_target(
            self._target(log),
            plan,
            replays=replays,
            fresh=fresh,
            values=self._values,
            workers=self._workers,
            timeout_s=timeout_s,
            pin_env=(*self._pin_env, *_texts(pin_env)),
        )
        self._keep(report).raise_unless_passed()
        assert report.fingerprint
        return report.fingerprint

    arecord = _in_thread(record)
    averify = _in_thread(verify)
    acheck = _in_thread(check)
    aprove = _in_thread(prove)

    def _verify(
        self, log: Any, fingerprint: ReplayFingerprint, allow_appended: bool, timeout_s: float
    ) -> Report:
        if not isinstance(fingerprint, ReplayFingerprint):
            raise ReplayUsageError(
                f"expected a ReplayFingerprint, not a {type(fingerprint).__name__}. "
                "For a file, use ReplayFingerprint.load(path)."
            )
        with as_recorded(self._target(log), fingerprint.header).open() as session:
            report = verify_source(
                session,
                self._plan,
                fingerprint,
                allow_appended=allow_appended,
                workers=self._workers,
                timeout_s=timeout_s,
            )
        return self._keep(report)

    def _keep(self, report: Report) -> Report:
        self.report = as_shown(
            report, redact=self._redact, show_values=self._show_values or sys.stderr.isatty()
        )
        return self.report

    def _target(self, log: Any) -> Target:
        if isinstance(log, list | tuple) and all(isinstance(event, ReplayEvent) for event in log):
            log = ReplayLog(log)
        return Target(self._subject, log, self._options, self._streams)


def _texts(given: str | Iterable[object]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))
