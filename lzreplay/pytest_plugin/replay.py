"""What the `replay` fixture gives a test."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pytest

from lzreplay._actions.record import Record
from lzreplay._actions.running import Action, run
from lzreplay._actions.verify import Verify
from lzreplay._check.check import Check
from lzreplay._check.report import Report
from lzreplay._encoding import canonical_digest
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._report.terminal import note_lines
from lzreplay.errors import ReplayProofError
from lzreplay.pytest_plugin import RECORD_FLAG, REPLACE_FLAG, REPLACED, WROTE

if TYPE_CHECKING:
    from lzreplay._harness import Keywords

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.]{1,100}")


class Replay:
    """The keywords are those of `ReplayHarness`."""

    def __init__(self, test: pytest.Item) -> None:
        self._test = test
        self._test_id = f"{self._shown(test.path)}::{test.nodeid.partition('::')[2]}"
        self._uses: Counter[str | None] = Counter()

    def verify(
        self,
        subject: Any,
        log: Any,
        *,
        name: str | None = None,
        stride: int = 1,
        **keywords: Unpack[Keywords],
    ) -> ReplayFingerprint:
        """`name` tells a test's fingerprints apart. Without it, they are numbered in order of call."""
        __tracebackhide__ = True
        check, path = Check(subject, log, stride=stride).with_keywords(**keywords), self._path(name)
        replacing = {self._test_id, self._test.nodeid}.intersection(self._test.config.getoption(REPLACE_FLAG))
        if path.exists() and not replacing:
            fingerprint = ReplayFingerprint.load(path)
            command = shlex.join(["pytest", self._test_id, f"{REPLACE_FLAG}={self._test_id}"])
            self._pass(check.with_keywords(fingerprint=fingerprint), Verify(), if_intended=command)
            return fingerprint
        if not replacing and not self._test.config.getoption(RECORD_FLAG):
            command = shlex.join(["pytest", self._test_id, RECORD_FLAG])
            pytest.fail(f"{self._shown(path)} is missing. To record it:\n  {command}", pytrace=False)
        fingerprint = _fingerprint_of(self._pass(check, Record()))
        # A new fingerprint is verified too, so that one which cannot pass is never saved.
        self._pass(check.with_keywords(fingerprint=fingerprint), Verify())
        path.parent.mkdir(parents=True, exist_ok=True)
        fingerprint.save(path)
        self._test.user_properties += [(WROTE, self._shown(path)), *((REPLACED, id) for id in replacing)]
        return fingerprint

    def prove(
        self, subject: Any, log: Any, *, stride: int = 1, fresh: bool = True, **keywords: Unpack[Keywords]
    ) -> ReplayFingerprint:
        from lzreplay._actions.prove import Prove

        __tracebackhide__ = True
        check = Check(subject, log, stride=stride, fresh=fresh).with_keywords(**keywords)
        return _fingerprint_of(self._pass(check, Prove()))

    async def averify(
        self,
        subject: Any,
        log: Any,
        *,
        name: str | None = None,
        stride: int = 1,
        **keywords: Unpack[Keywords],
    ) -> ReplayFingerprint:
        return await asyncio.to_thread(self.verify, subject, log, name=name, stride=stride, **keywords)

    async def aprove(
        self, subject: Any, log: Any, *, stride: int = 1, fresh: bool = True, **keywords: Unpack[Keywords]
    ) -> ReplayFingerprint:
        return await asyncio.to_thread(self.prove, subject, log, stride=stride, fresh=fresh, **keywords)

    def _pass(self, check: Check, action: Action, if_intended: str | None = None) -> Report:
        """Run the action, and raise unless it passes. `if_intended` is the command that records again."""
        __tracebackhide__ = True
        report = run(check, action, on_terminal=sys.stderr.isatty())
        self._test.add_report_section("call", "lzreplay", "\n".join(note_lines(report)))
        try:
            report.raise_unless_passed()
        except ReplayProofError as error:
            if if_intended and (report.mismatches or report.recording_would_clear):
                error.add_note(f"If the change is intended:\n  {if_intended}")
            raise error.with_traceback(None) from error.__cause__
        return report

    def _path(self, name: str | None) -> Path:
        self._uses[name] += 1
        classes = [node.name for node in self._test.listchain() if isinstance(node, pytest.Class)]
        parts = [*classes, self._test.name, *([] if name is None else [f"[{name}]"])]
        if self._uses[name] > 1:
            parts.append(str(self._uses[name]))
        stem = ".".join(parts)
        if not _PLAIN_NAME.fullmatch(stem):
            # Parameters may hold slashes, or differ only in case.
            stem = f"{re.sub('[^A-Za-z0-9_]+', '-', stem)[:80].strip('-')}-{canonical_digest(stem)[:12]}"
        return self._test.path.parent / "fingerprints" / self._test.path.stem / f"{stem}.lzfp"

    def _shown(self, path: Path) -> str:
        return os.path.relpath(path, self._test.config.invocation_params.dir)


def _fingerprint_of(report: Report) -> ReplayFingerprint:
    assert report.fingerprint
    return report.fingerprint
