"""The files of a shrunk log, and the text of the pytest test that replays it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lzreplay._fingerprint.divergence import ReplayDivergence

_TEST = """\
{os}from pathlib import Path

from lzreplay import {imports}

HERE = Path(__file__).parent


def test_{name}():
    # {headline}
    harness = ReplayHarness({arguments})
    {check}
"""
_BUT_FOR_OLD_FAULTS = """\
# The revision has these faults too, so they are not the change's.
    known = {known!r}
    findings = harness.check({log}, {fingerprint})
    assert not [str(one) for one in findings if (one.seq, one.kind) not in known]"""
_COMPARING_TEST = """\
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_replay_gives_what_the_revision_gives():
    # {headline}
    # The revision's state depends on more than the log, such as the clock, so no fingerprint can hold it.
    command = [sys.executable, "-m", "lzreplay", "compare", {subject!r}, HERE / {log!r}]
    options = {options!r}
    done = subprocess.run([*command, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
"""


class FromVariables(str):
    """A setting with `${NAME}` in it, which the test fills in as it runs."""

    def __repr__(self) -> str:
        return f"os.path.expandvars({super().__repr__()})"


@dataclass(frozen=True)
class ShrunkFiles:
    log: Path
    test: Path
    fingerprint: Path | None

    @classmethod
    def beside(cls, log: Path, *, compared: bool) -> "ShrunkFiles":
        name = re.sub(r"\W", "_", log.stem)
        return cls(log, log.parent / f"test_{name}.py", log.parent / f"{log.stem}.lzfp" if compared else None)

    def all(self) -> list[Path]:
        return [path for path in (self.log, self.fingerprint, self.test) if path]


def regression_test(
    subject: str,
    options: Mapping[str, object],
    finding: ReplayDivergence,
    files: ShrunkFiles,
    old_faults: Collection[ReplayDivergence] | None,
) -> str:
    """Write a test that holds no value from the log, which may be stored encrypted.

    `old_faults` are the revision's on that log, or None if no revision was compared.
    """
    log, imports = f"HERE / {files.log.name!r}", "ReplayHarness"
    if old_faults is None:
        name, check = "replay_depends_on_its_log_alone", f"harness.prove({log})"
    elif not files.fingerprint:
        name, check = "the_log_replays", f"harness.record({log})"
    else:
        name, imports = "replay_gives_what_it_gave_before", "ReplayFingerprint, ReplayHarness"
        fingerprint = f"ReplayFingerprint.load(HERE / {files.fingerprint.name!r})"
        check = f"harness.verify({log}, {fingerprint})"
        if known := sorted({(one.seq, one.kind) for one in old_faults} - {(finding.seq, finding.kind)}):
            check = _BUT_FOR_OLD_FAULTS.format(known=known, log=log, fingerprint=fingerprint)
    reads_variables = any(isinstance(value, FromVariables) for value in options.values())
    return _TEST.format(
        os="import os\n" if reads_variables else "",
        imports=imports,
        name=name,
        headline=_headline(finding),
        arguments=", ".join([repr(subject), *(f"{option}={value!r}" for option, value in options.items())]),
        check=check,
    )


def comparing_test(
    subject: str, options: Sequence[str], finding: ReplayDivergence, files: ShrunkFiles
) -> str:
    """Write a test that runs `compare` with these options, which name the revision."""
    return _COMPARING_TEST.format(
        headline=_headline(finding), subject=subject, log=files.log.name, options=list(options)
    )


def _headline(finding: ReplayDivergence) -> str:
    cause = f" (cause: {finding.cause})" if finding.cause else ""
    return ascii(f"Found: {finding.headline}{cause}")[1:-1]
