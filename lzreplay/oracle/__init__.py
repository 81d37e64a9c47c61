"""The regression corpus: did a change alter what is accepted, rejected or concluded?

It does not compare state. A changed number goes unseen until it changes a decision or a conclusion.
"""

from lzreplay.oracle.baselines import ReplayCaptureError, accept_fixture, add_fixture
from lzreplay.oracle.corpus import CorpusResult, Diverged, Match, run_corpus, run_fixture
from lzreplay.oracle.documents import Decision, Fixture, Outcome, Submission
from lzreplay.oracle.engine import Engine, IdSource, Rejected, Run
from lzreplay.oracle.playthrough import Unrunnable
from lzreplay.oracle.recorder import Recorder

__all__ = [
    "CorpusResult",
    "Decision",
    "Diverged",
    "Engine",
    "Fixture",
    "IdSource",
    "Match",
    "Outcome",
    "Recorder",
    "Rejected",
    "ReplayCaptureError",
    "Run",
    "Submission",
    "Unrunnable",
    "accept_fixture",
    "add_fixture",
    "run_corpus",
    "run_fixture",
]
