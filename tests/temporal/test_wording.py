"""What a finding says: its line, its two sides, and no data anywhere else."""

import json

import pytest
from temporalio.converter import DataConverter

from tests.sessions import session_of
from tests.support import lzreplay, lzreplay_json
from tests.temporal.histories import (
    EDGES,
    HISTORIES,
    ODD,
    ORDER,
    TOUR,
    against_fingerprint,
    against_history,
    edited_text,
    history_report,
    line_of,
)


@pytest.mark.parametrize(
    ("module", "history", "old", "new"),
    [
        ("workflows", ORDER, "call(fraud_check, order.customer)", "call(fraud_check, 1)"),
        ("workflows", ORDER, "days=3", "days=4"),
        ("workflows", ORDER, '"total": self.total}', '"total": 0}'),
        ("workflows", HISTORIES / "order-failed.json", '"payment failed"', '"no money"'),
        ("workflows", HISTORIES / "broadcast.json", '"sale"', '"news"'),
        ("workflows", HISTORIES / "subscription-1.json", "cycle + 1", "cycle + 2"),
        ("workflows", HISTORIES / "subscription-1.json", "jitter_ms / 1000", "jitter_ms"),
        ("edge_workflows", EDGES / "colours.json", '{"seen"', '{"used"'),
        ("tour_workflows", TOUR / "limits-1.json", "seconds=40", "seconds=41"),
    ],
)
def test_a_finding_names_the_line_that_gave_the_command(module, history, old, new, edited):
    changed = edited(module, old, new)
    options = {"interceptor": changed.Tenant} if module == "tour_workflows" else {}
    [finding] = against_history(changed.WORKFLOWS, history, **options)
    assert finding.location.endswith(f"{changed.__name__}.py:{line_of(module, old)}")


@pytest.mark.parametrize(
    ("old", "new", "expected", "actual"),
    [
        ("await call(fraud_check, order.customer)", "pass", "activity fraud_check", "activity charge"),
        ('workflow.patched("fraud-check")', "True", "patch fraud-check", "activity fraud_check"),
        (
            'await call(notify, order.customer, f"shipped {tracking}")',
            "pass",
            "activity notify",
            "the workflow completes",
        ),
        ("await workflow.sleep(timedelta(seconds=1))", "await asyncio.Future()", "timer 0:00:01", "nothing"),
        ("-ship", "-post", "child Shipment with id order-ok-ship", "child Shipment with id order-ok-post"),
        (
            "retry_policy=retry",
            'activity_id="pay"',
            "activity charge with id 5",
            "activity charge with id pay",
        ),
    ],
)
def test_a_stuck_run_shows_the_command_that_went_missing(old, new, expected, actual, edited):
    changed = edited("workflows", old, new)
    [finding] = against_history(changed.OrderSaga, ORDER)
    assert (finding.expected, finding.actual, finding.blocking) == (expected, actual, True)
    assert changed.__name__ in finding.location
    assert "order-ok" not in finding.detail


@pytest.mark.parametrize(
    ("history", "old", "expected"),
    [
        (
            "local-1",
            "await workflow.execute_local_activity(linger, 2, start_to_close_timeout=SOON)",
            "local activity linger",
        ),
        ("cancels-1", "await asyncio.gather(*sent, return_exceptions=True)", "cancel activity linger"),
    ],
)
def test_a_mismatch_that_the_replayer_words_as_its_own_error_is_still_shown(history, old, expected, edited):
    [finding] = against_history(edited("tour_workflows", old, "None").WORKFLOWS, TOUR / f"{history}.json")
    assert (finding.expected, finding.blocking) == (expected, True)


def test_another_local_activity_is_shown_at_its_own_line(edited):
    old = "local_activity(linger, 2,"
    changed = edited("tour_workflows", old, "local_activity(echo, 2,")
    [finding] = against_history(changed.Local, TOUR / "local-1.json")
    assert (finding.expected, finding.actual) == ("local activity linger", "local activity echo")
    assert finding.location.endswith(f":{line_of('tour_workflows', old)}")


def test_an_update_with_no_handler_is_not_blamed_on_the_run_method(edited):
    changed = edited("tour_workflows", "@workflow.update\n", '@workflow.update(name="other")\n')
    [finding] = against_history(changed.Desk, TOUR / "desk-1.json")
    assert (finding.actual, finding.location) == ("update add reaches no handler", None)
    assert finding.blocking
    assert "patched" not in finding.detail


@pytest.mark.parametrize(
    ("added", "detail"),
    [
        ("cancellation_type=workflow.ActivityCancellationType.ABANDON", None),
        ("heartbeat_timeout=SOON", "it differs from the history too"),
    ],
)
def test_a_setting_that_is_given_for_the_first_time_gets_no_false_note(added, detail, edited):
    before, after = edited("edge_workflows"), edited("edge_workflows", 'card"', f'card", {added}')
    [finding] = against_fingerprint(before.Labelled, after.Labelled, EDGES / "labelled.json", values=True)
    assert finding.detail == detail
    assert finding.location.endswith(f":{line_of('edge_workflows', 'charge the card')}")


def test_a_child_id_drawn_at_random_is_put_down_to_its_line(tmp_path):
    (tmp_path / "ids.py").write_text("import uuid\n\ndef new_id():\n    return uuid.uuid4().hex\n")
    passed_through = "with workflow.unsafe.imports_passed_through():\n    from ids import new_id\nSOON ="
    text = edited_text("edge_workflows", "SOON =", passed_through, "run, 1,", "run, 1, id=new_id(),")
    (tmp_path / "flows.py").write_text(text)
    code, report = lzreplay_json("prove", "flows:Forever", EDGES / "forever.json", cwd=tmp_path)
    [finding] = report["findings"]
    assert (code, finding["cause"], finding["location"]) == (1, "random", "ids.py:4")


def test_the_type_and_path_of_a_finding_are_a_selector_that_clears_it(edited):
    changed = edited("workflows", "days=3", "days=4").OrderSaga
    [finding] = against_history(changed, ORDER)
    assert against_history(changed, ORDER, ignore=f"{finding.type}:{finding.path}") == []


def test_an_open_run_is_not_named_by_its_workflow_id(edited):
    report = history_report(edited("workflows").OrderSaga, HISTORIES / "order-running.json")
    assert "order-running" not in str(report.notes["still_running"])


@pytest.mark.parametrize("way", ["nothing", "codec", "data_converter", "plugin"])
def test_a_source_is_encrypted_however_its_codec_is_given(way, edited, cases_on_path):
    from codec import NonceCodec

    given = NonceCodec() if way == "codec" else DataConverter(payload_codec=NonceCodec())
    if way == "plugin":
        given = (pytest.importorskip("temporalio.plugin").SimplePlugin("ours", data_converter=given),)
    with session_of(
        edited("workflows").OrderSaga, ORDER, {} if way == "nothing" else {way: given}
    ) as session:
        assert session.source.encrypted == (way != "nothing")


def test_what_a_codec_hides_stays_out_of_a_log(tmp_path):
    (tmp_path / "codec.py").write_text(edited_text("codec"))
    (tmp_path / "flows.py").write_text(edited_text("workflows"))
    arguments = ("flows:OrderSaga", ODD / "order-codec.json", "--codec", "codec:NonceCodec")
    assert lzreplay("record", *arguments, "-o", "f", cwd=tmp_path).returncode == 0
    edits = (
        "self.total - self.discount, str(",
        "987654, str(",
        "{workflow.info().workflow_id}-",
        "{order.card}-",
    )
    (tmp_path / "flows.py").write_text(edited_text("workflows", *edits))
    hidden, shown = (
        json.dumps(lzreplay_json("verify", *arguments, "f", *more, cwd=tmp_path)[1])
        for more in ((), ("--show-values",))
    )
    for secret in ("987654", "-ship"):
        assert secret in shown
        assert secret not in hidden
