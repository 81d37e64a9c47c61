import sys
import threading
import time

from lzreplay import register_encoder
from tests.temporal.histories import HISTORIES, against_history, history_report

SHIP = HISTORIES / "order-ok-ship.json"


def test_a_workflow_that_never_yields_is_a_finding(edited):
    spinning = edited("workflows", "        return self.tracking", "        while True: pass")
    [finding] = against_history(spinning.Shipment, SHIP)
    assert (finding.kind, finding.seq) == ("raised", 9)
    assert "deadlock" in finding.actual


def test_a_replay_that_stalls_is_given_up_and_the_others_go_on(edited, monkeypatch, tmp_path):
    monkeypatch.setattr("lzreplay_adapters.temporal.engine.STALL_S", 3)
    blocked = "        try: await workflow.wait_condition(lambda: False)\n        finally: GATE.wait()"
    edits = ("        return self.tracking", blocked, "@workflow.defn\n", "@workflow.defn(sandboxed=False)\n")
    module = edited(
        "workflows",
        *edits,
        "import asyncio",
        "import asyncio, threading\nGATE = threading.Event()",
        '"sale"',
        '"news"',
    )
    # The shipment's run id sorts first.
    for name in ("order-ok-ship.json", "broadcast.json"):
        (tmp_path / name).write_bytes((HISTORIES / name).read_bytes())
    try:
        report = history_report(module.WORKFLOWS, tmp_path)
    finally:
        module.GATE.set()
    assert ["no progress" in str(error) for _, error in report.errors] == [True]
    assert [finding.label for finding in report.findings] == ["activity.notify.input"]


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
