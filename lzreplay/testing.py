"""Checks that an adapter keeps the promises which every verdict rests on. Call them from its tests.

Each takes what `ReplayHarness` does, with the adapter installed, and raises `AssertionError` with the
promise that was broken. Give them a small source that has at least two events in a stream.
"""

import io
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FrameType
from typing import Any

from lzreplay._actions.export import check_of_export, write_export
from lzreplay._actions.prove import Prove
from lzreplay._actions.record import Record, record_source
from lzreplay._actions.running import Action, run
from lzreplay._actions.verify import Verify
from lzreplay._base.user_code import format_location, is_user_frame
from lzreplay._check.check import Check
from lzreplay._check.report import Report
from lzreplay._check.session import Session, open_session
from lzreplay._encoding import canonical_bytes
from lzreplay._fingerprint.event import INITIAL_SEQ, ReplayEvent
from lzreplay._replay.plan import Plan
from lzreplay._report.terminal import report_lines
from lzreplay.errors import ReplayProofError

__all__ = ["check_driver", "check_source"]

# For each stream, its events as seqs and canonical bytes.
_Logs = dict[str, list[tuple[int, bytes]]]
_MARK = "lzreplay_scrubbed"


def check_source(source: Any, subject: Any = None, **keywords: Any) -> None:
    """Check a `RecordReader` or a `Source`. Give `subject` only if the source cannot be opened without."""
    check, before = Check(subject, source).with_keywords(**keywords), _file_contents(source)
    with open_session(check) as session:
        ids = list(session.source.stream_ids())
        _require(bool(ids) and all(type(id) is str for id in ids), "stream_ids() gives some ids, as text")
        _require(len(set(ids)) == len(ids), "stream_ids() gives each id once")
        logs = _logs(session, ids)
        for id, log in logs.items():
            seqs = [seq for seq, _ in log]
            _require(bool(seqs) and seqs == sorted(set(seqs)), f"stream {id} has events whose seqs increase")
        _require(max(map(len, logs.values())) > 1, "the source under test has two events in one stream")
        _require(list(_logs(session, ids[::-1])) == ids[::-1], "streams(ids) keeps the order of the ids")
        _check_readings(session, logs)
        with session.for_workers()() as worker:
            _require(_logs(worker, worker.source.stream_ids()) == logs, "a worker sees the same events")
        _check_exports(session, logs)
        _check_adding(session, logs)
        _check_scrubbing(session, logs)
    with open_session(check) as again:
        _require(_logs(again, again.source.stream_ids()) == logs, "opening it again gives the same events")
    _require(_file_contents(source) == before, "the source is only read")


def check_driver(subject: Any, source: Any, **keywords: Any) -> None:
    """Check the driver that accepts `subject`, which must be sound code that replays `source`."""
    check = Check(subject, source).with_keywords(**keywords)
    for stride in (1, 3):
        recorded = _passing(replace(check, stride=stride), Record(), "sound code is recorded")
        verifying = replace(check, fingerprint=recorded.fingerprint)
        _passing(verifying, Verify(), f"sound code verifies at stride {stride}")
    _passing(replace(verifying, jobs=2), Verify(), "each stream replays alike in any process")
    with open_session(check) as session:
        watch = _Watch(raises=False)
        watch.replay(session)
        _require(watch.has_run, "the subject's code runs within run.follow or run.handling")
        _require(not watch.strays, f"the subject's code runs nowhere else, as it did at {watch.strays[:1]}")
        report = _Watch(raises=True).replay(session)
        _require(not report.passed, "an exception in the subject's code fails the check")
    _passing(check, Prove(), "sound code passes prove")


def _require(holds: bool, promise: str) -> None:
    if not holds:
        raise AssertionError(f"the adapter breaks this promise: {promise}")


def _passing(check: Check, action: Action, promise: str) -> Report:
    report = run(check, action)
    _require(report.passed, "\n".join([promise, *report_lines(report)]))
    return report


def _file_contents(source: object) -> bytes | None:
    return Path(source).read_bytes() if isinstance(source, str | Path) and os.path.isfile(source) else None


def _encoded(event: ReplayEvent) -> tuple[int, bytes]:
    return event.seq, canonical_bytes((event.name, event.payload))


def _logs(session: Session, ids: Iterable[str]) -> _Logs:
    return {one.id: list(map(_encoded, one.events())) for one in session.source.streams(list(ids))}


def _check_readings(session: Session, logs: _Logs) -> None:
    for stream in session.source.streams(list(logs)):
        log = []
        for one, other in zip_longest(stream.events(), stream.events()):
            _require(one is not None and other is not None, "two readings of a stream can overlap")
            if session.choice.name != "memory" and isinstance(one.payload, dict | list):
                one.payload.clear()
            log.append(_encoded(other))
        _require(log == logs[stream.id], "each reading gives the same events, with payloads of its own")


def _check_exports(session: Session, logs: _Logs) -> None:
    longest = max(logs, key=lambda id: len(logs[id]))
    cut = logs[longest][1:] if session.source.can_drop_events else logs[longest]
    wholes: Mapping[str, Sequence[int] | None] = dict.fromkeys(logs)
    exports = [(wholes, logs), ({longest: [seq for seq, _ in cut]}, {longest: cut})]
    with TemporaryDirectory() as folder:
        for number, (keep, expected) in enumerate(exports):
            path = Path(folder, f"export{number}{session.source.export_suffix}")
            session.source.export(path, keep, overwrite=False)
            with open_session(check_of_export(session, path)) as export:
                exported = _logs(export, export.source.stream_ids())
            _require(exported == expected, "an export opens with the streams and events that were kept")
        try:
            session.source.export(path, keep, overwrite=False)
        except ReplayProofError:
            return
    _require(False, "an export replaces nothing unless it is told to overwrite")


def _is_written(session: Session, path: Path, ids: Iterable[str], scrub: Any, *, add: bool = False) -> bool:
    """False if the source refuses."""
    scrubbing = replace(session, check=replace(session.check, scrub=scrub, encrypt_with=None))
    try:
        write_export(scrubbing, path, dict.fromkeys(ids), add=add)
    except ReplayProofError:
        return False
    return True


def _check_adding(session: Session, logs: _Logs) -> None:
    first, *others = logs
    with TemporaryDirectory() as folder:
        path = Path(folder, f"export{session.source.export_suffix}")
        steps = [first], others or [first]
        if all(_is_written(session, path, ids, None, add=True) for ids in steps):
            with open_session(check_of_export(session, path)) as export:
                _require(
                    _logs(export, export.source.stream_ids()) == logs, "adding to an export keeps its streams"
                )


def _check_scrubbing(session: Session, logs: _Logs) -> None:
    marked: list[bool] = []

    def fail(payload: Any) -> Any:
        raise _Planted

    def mark(payload: Any) -> Any:
        if not isinstance(payload, dict):
            return payload
        marked.append(_MARK in payload)
        return payload | {_MARK: True}

    with TemporaryDirectory() as folder:
        path, again = (Path(folder, name + session.source.export_suffix) for name in ("export", "again"))
        is_refused = not _is_written(session, path, logs, fail)
        _require(is_refused and not os.listdir(folder), "a scrub function that raises writes nothing")
        if _is_written(session, path, logs, mark):
            marked.clear()
            # Scrubbing it once more shows what was stored, whatever its form and key.
            with open_session(check_of_export(session, path)) as export:
                _is_written(export, again, export.source.stream_ids(), mark)
            _require(all(marked), "a scrubbed export holds what the function returned")


class _Planted(Exception):
    """Raised within the subject's code, to see that the driver lets it be known."""


class _Watch:
    """Sees whether each call of the user's code during a run is one that the engine was told of."""

    def __init__(self, *, raises: bool) -> None:
        self._raises = raises
        self._seq: int | None = None
        self._first_seq: int | None = None
        self._is_replaying = self.has_run = False
        self.strays: list[str] = []

    def enter(self, stream: str, seq: int, event: str | None) -> None:
        self._seq = seq

    def leave(self, holder: object) -> None:
        self._seq = None

    def replay(self, session: Session) -> Report:
        replay = session.driver.replay

        def traced(run: Any) -> None:
            self._is_replaying = True
            try:
                replay(run)
            finally:
                self._is_replaying = False

        vars(session.driver)["replay"] = traced
        try:
            with _tracing(self._on_call):
                return record_source(session, Plan("prove", probe=self), io.BytesIO())
        finally:
            del vars(session.driver)["replay"]

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> None:
        if not self._is_replaying or not is_user_frame(frame):
            return
        if self._seq is None:
            self.strays.append(format_location(frame.f_code.co_filename, frame.f_lineno))
        elif self._seq != INITIAL_SEQ:
            self.has_run = True
            # A framework may build its subject within the first event.
            self._first_seq = self._seq if self._first_seq is None else self._first_seq
            if self._raises and self._seq != self._first_seq:
                raise _Planted


@contextmanager
def _tracing(on_call: Callable[[FrameType, str, object], None]) -> Iterator[None]:
    here, in_threads = sys.gettrace(), threading.gettrace()
    sys.settrace(on_call)
    threading.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(here)
        threading.settrace(in_threads)
