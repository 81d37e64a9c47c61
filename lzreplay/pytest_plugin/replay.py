"""What the `replay` fixture gives a test."""

import asyncio
import os
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from lzreplay.encoding import canonical_digest
from lzreplay.errors import ReplayLogMismatchError, ReplayProofError, ReplayStrideMismatchError
from lzreplay.fingerprint.fingerprint import ReplayFingerprint
from lzreplay.harness import ReplayHarness
from lzreplay.pytest_plugin.fixture import RECORD_FLAG, REPLACE_FLAG, REPLACED, WROTE
from lzreplay.report.terminal import note_lines

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.]{1,100}")


class Replay:
    """Keyword arguments that are not named here go to `ReplayHarness`."""

    def __init__(self, test: pytest.Item) -> None:
        self._test = test
        self._test_id = f"{self._shown(test.path)}::{test.nodeid.partition('::')[2]}"
        self._uses: Counter[str | None] = Counter()

    def verify(
        self, subject: Any, log: Any, *, name: str | None = None, allow_appended: bool = False, **options: Any
    ) -> ReplayFingerprint:
        """`name` tells a test's fingerprints apart. Without it, they are numbered in order of call."""
        __tracebackhide__ = True
        limit = {name: options.pop(name) for name in ["timeout_s"] if name in options}
        harness, path = ReplayHarness(subject, **options), self._path(name)
        replacing = {self._test_id, self._test.nodeid}.intersection(self._test.config.getoption(REPLACE_FLAG))
        recording = bool(replacing) or not path.exists()
        if recording and not replacing and not self._test.config.getoption(RECORD_FLAG):
            command = shlex.join(["pytest", self._test_id, RECORD_FLAG])
            pytest.fail(f"{self._shown(path)} is missing. To record it:\n  {command}", pytrace=False)
        try:
            # A new fingerprint is verified too, so that one which cannot pass is never saved.
            fingerprint = harness.record(log, **limit) if recording else ReplayFingerprint.load(path)
            harness.verify(log, fingerprint, allow_appended=allow_appended, **limit)
        except ReplayProofError as error:
            if not recording and _recording_would_clear(error, harness):
                command = shlex.join(["pytest", self._test_id, f"{REPLACE_FLAG}={self._test_id}"])
                error.add_note(f"If the change is intended:\n  {command}")
            raise error.with_traceback(None) from error.__cause__
        finally:
            self._show_notes(harness)
        if recording:
            path.parent.mkdir(parents=True, exist_ok=True)
            fingerprint.save(path)
            self._test.user_properties += [(WROTE, self._shown(path)), *((REPLACED, id) for id in replacing)]
        return fingerprint

    def prove(self, subject: Any, log: Any, **options: Any) -> ReplayFingerprint:
        __tracebackhide__ = True
        proving = {name: options.pop(name) for name in ("replays", "fresh", "timeout_s") if name in options}
        harness = ReplayHarness(subject, **options)
        try:
            return harness.prove(log, **proving)
        except ReplayProofError as error:
            raise error.with_traceback(None) from error.__cause__
        finally:
            self._show_notes(harness)

    async def averify(self, subject: Any, log: Any, **options: Any) -> ReplayFingerprint:
        return await asyncio.to_thread(self.verify, subject, log, **options)

    async def aprove(self, subject: Any, log: Any, **options: Any) -> ReplayFingerprint:
        return await asyncio.to_thread(self.prove, subject, log, **options)

    def _path(self, name: str | None) -> Path:
        self._uses[name] += 1
        classes = [node.name for node in self._test.listchain() if isinstance(node, pytest.Class)]
        parts = [*classes, self._test.name, *([] if name is None else [f"[{name}]"])]
        stem = ".".join(parts + [str(self._uses[name])] * (self._uses[name] > 1))
        if not _PLAIN_NAME.fullmatch(stem):
            # Parameters may hold slashes, or differ only in case.
            stem = f"{re.sub('[^A-Za-z0-9_]+', '-', stem)[:80].strip('-')}-{canonical_digest(stem)[:12]}"
        return self._test.path.parent / "fingerprints" / self._test.path.stem / f"{stem}.lzfp"

    def _shown(self, path: Path) -> str:
        return os.path.relpath(path, self._test.config.invocation_params.dir)

    def _show_notes(self, harness: ReplayHarness) -> None:
        if harness.report:
            self._test.add_report_section("call", "lzreplay", "\n".join(note_lines(harness.report)))


def _recording_would_clear(error: ReplayProofError, harness: ReplayHarness) -> bool:
    if isinstance(error, ReplayLogMismatchError | ReplayStrideMismatchError):
        return True
    return harness.report is not None and harness.report.recording_would_clear
