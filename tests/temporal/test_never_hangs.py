import sys
import threading
import time

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, register_encoder
from tests.temporal.histories import HISTORIES, against_history

SHIP = HISTORIES / "order-ok-ship.json"


def test_a_workflow_that_never_yields_is_a_finding(edited):
    spinning = edited("workflows", "        return self.tracking", "        while True: pass")
    [finding] = against_history(spinning.Shipment, SHIP)
    assert (finding.kind, finding.seq) == ("raised", 9)
    assert "deadlock" in finding.actual


@pytest.mark.parametrize(
    ("blocked", "seq"),
    [
        ("        GATE.wait()", 9),
        ("        try: await workflow.wait_condition(lambda: False)\n        finally: GATE.wait()", 11),
    ],
)
def test_a_workflow_that_blocks_in_a_task_or_in_its_clean_up_has_hung(blocked, seq, edited):
    edits = ("        return self.tracking", blocked, "@workflow.defn\n", "@workflow.defn(sandboxed=False)\n")
    module = edited(
        "workflows", *edits, "import asyncio", "import asyncio, threading\nGATE = threading.Event()"
    )
    try:
        with pytest.raises(ReplayDivergenceError) as raised:
            ReplayHarness(module.Shipment, timeout_s=1).record(SHIP)
    finally:
        module.GATE.set()
    [finding] = raised.value.divergences
    assert (finding.kind, finding.seq) == ("timeout", seq)
    assert f"{module.__name__}.py:" in finding.location


def test_a_traced_workflow_is_not_taken_for_a_deadlock(edited, request):
    delays_s = [2.2]

    def slow_tracer(frame, event, _):
        if frame.f_code.co_qualname == "Shipment.run" and delays_s:
            time.sleep(delays_s.pop())

    before = sys.gettrace()
    request.addfinalizer(lambda: threading.settrace(before))
    threading.settrace(slow_tracer)
    assert against_history(edited("workflows").Shipment, SHIP) == []
    assert not delays_s


def test_a_slow_observer_is_not_taken_for_a_deadlock(edited):
    holding = ("self.tracking = await", "self.heavy = Heavy(); self.tracking = await")
    module = edited("workflows", *holding, "TIMEOUT = ", "class Heavy: pass\nTIMEOUT = ")
    delays_s = [2.2]
    register_encoder(module.Heavy, lambda _: time.sleep(delays_s.pop()) if delays_s else None)
    assert against_history(module.Shipment, SHIP) == []
    assert not delays_s
