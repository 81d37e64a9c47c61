"""The text of a pytest test that replays a shrunk log."""

from collections.abc import Mapping
from pathlib import Path

from lzreplay.fingerprint.divergence import ReplayDivergence

_PROVE = """\
from pathlib import Path

from lzreplay import ReplayHarness

HERE = Path(__file__).parent


def test_replay_depends_on_its_log_alone():
    # {headline}
    harness = ReplayHarness({arguments})
    harness.prove(HERE / {log!r})
"""
_VERIFY = """\
from pathlib import Path

from lzreplay import ReplayFingerprint, ReplayHarness

HERE = Path(__file__).parent


def test_replay_gives_what_it_gave_before():
    # {headline}
    harness = ReplayHarness({arguments})
    harness.verify(HERE / {log!r}, ReplayFingerprint.load(HERE / {fingerprint!r}))
"""


def regression_test(
    subject: str,
    options: Mapping[str, object],
    finding: ReplayDivergence,
    log: Path,
    fingerprint: Path | None,
) -> str:
    """It holds no value from the log, which may be stored encrypted. The files lie beside it."""
    arguments = [repr(subject), *(f"{name}={value!r}" for name, value in options.items())]
    cause = f" (cause: {finding.cause})" if finding.cause else ""
    return (_VERIFY if fingerprint else _PROVE).format(
        headline=ascii(f"Found: {finding.headline}{cause}")[1:-1],
        arguments=", ".join(arguments),
        log=log.name,
        fingerprint=fingerprint and fingerprint.name,
    )
