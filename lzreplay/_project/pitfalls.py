"""Tell of what a configured check lacks: its logs, keys of its config, or files that git would keep."""

import re
from collections.abc import Iterator
from pathlib import Path

from lzreplay._base.locations import sqlite_path
from lzreplay._base.notes import Topic
from lzreplay._base.revisions import ignored_files
from lzreplay._check.check import Check
from lzreplay._check.report import Report
from lzreplay._project.kinds import REPLAY, SETTINGS_BY_NAME

TO_SAMPLE = "To take a sample of real logs, where STORE is a path or a URL"
_IGNORED = Topic("ignored_by_git", "Ignored by git, so a clone will lack them", weakens_pass=False)
_KEYS = Topic("config_keys", "In the config, set these keys in place of their flags", weakens_pass=False)


def note_pitfalls(check: Check, report: Report) -> None:
    """Call this from the project's root."""
    if not (configured := check.configured):
        return
    report.note(_IGNORED, _ignored(configured, check))
    if check.source == configured.source:
        report.note(_KEYS, _advised_keys(configured, report))
        if report.refused and check.fingerprint and _has_no_logs_yet(check):
            report.next_steps[TO_SAMPLE] = f"lzreplay sample {check.name} --from STORE"
        if report.outcome == "recorded":
            # The fingerprint remembers these for `verify` alone.
            report.note(_KEYS, check.options.keys() - configured.options.keys())


def _has_no_logs_yet(check: Check) -> bool:
    path = sqlite_path(check.source) if isinstance(check.source, str) else None
    if not path or "source" in check.templates or re.search("[*?{:]", path):
        return False
    return not Path(path).exists()


def _ignored(configured: Check, check: Check) -> Iterator[str]:
    source = sqlite_path(configured.source) if isinstance(configured.source, str) else None
    for key, path in {"source": source, "fingerprint": configured.fingerprint}.items():
        # Where a variable names the path, CI is meant to have its own.
        if path and isinstance(path, str | Path) and key not in check.templates:
            files = (file for file in ignored_files(str(path)) if not Path(file).name.startswith("."))
            yield from (file for file in files if not file.endswith(("-wal", "-shm", ".pyc")))


def _advised_keys(configured: Check, report: Report) -> Iterator[str]:
    """The keys for the flags that errors name, other than in a command to paste."""
    for _, error in report.errors:
        for flag in re.findall(r"(?<!\S)--([a-z][a-z-]*)", re.sub(r": lzreplay .*", "", str(error))):
            key = flag.replace("-", "_")
            if setting := SETTINGS_BY_NAME.get(key):
                if not getattr(configured, setting.field) and not str(error).startswith(f"--{flag}"):
                    yield key
            elif key in REPLAY.options():
                yield key
