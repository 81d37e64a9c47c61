"""The files of a shrunk log, and the text of the pytest test that replays it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from lzreplay.fingerprint.divergence import ReplayDivergence

_TEST = """\
from pathlib import Path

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
    cause = f" (cause: {finding.cause})" if finding.cause else ""
    return _TEST.format(
        imports=imports,
        name=name,
        headline=ascii(f"Found: {finding.headline}{cause}")[1:-1],
        arguments=", ".join([repr(subject), *(f"{option}={value!r}" for option, value in options.items())]),
        check=check,
    )
