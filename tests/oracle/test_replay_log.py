from lzreplay._harness import ReplayHarness
from lzreplay.oracle import Fixture, IdSource, Outcome, run_corpus
from tests.oracle.support import CONFIG, tower


def test_accepted_submissions_are_a_log_that_the_harness_replays(corpus):
    log = Fixture.load(corpus / "ascent.fixture.json").replay_log(
        Outcome.load(corpus / "ascent.outcome.json")
    )
    assert [(event.seq, event.name, event.payload) for event in log] == [
        (0, "search", {}),
        (1, "buy", {"item": "rope"}),
        (2, "climb", {}),
        (3, "ring", {}),
    ]

    def harness(*edits):
        class Subject:
            def __init__(self):
                self.run = tower(*edits)().start(CONFIG, "1.0", IdSource())

            def apply(self, event):
                self.run.submit(event.name, event.payload)

            def observe(self):
                return self.run.state()

        return ReplayHarness(Subject)

    rebalance = ('"rope": 4', '"rope": 5')
    assert run_corpus(tower(rebalance), corpus)
    (divergence,) = harness(rebalance).check(log, harness().record(log))
    assert (divergence.seq, divergence.label) == (1, "gold")
