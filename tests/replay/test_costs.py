import itertools

from lzreplay import ReplayHarness, register_encoder
from lzreplay.report.terminal import cost_advice
from tests.subjects import Till, sales


def test_the_label_that_dominates_a_long_run_is_named(monkeypatch):
    # A clock that moves when the heavy value is encoded, and hardly otherwise, so that nothing is timed.
    ticks, encodings = itertools.count(), []
    monkeypatch.setattr(
        "lzreplay.replay.costs.perf_counter", lambda: next(ticks) * 1e-6 + len(encodings) * 0.01
    )

    class Heavy:
        pass

    class Burdened(Till):
        def observe(self):
            return super().observe() | {"index": Heavy()}

    register_encoder(Heavy, lambda heavy: encodings.append(1))
    slow, short, light = ReplayHarness(Burdened), ReplayHarness(Burdened), ReplayHarness(Till)
    for harness, events in ((slow, 400), (short, 3), (light, 400)):
        harness.record(sales(events))
    assert cost_advice(slow.report).startswith("Checkpoints of index took about")
    assert cost_advice(short.report) is cost_advice(light.report) is None
