"""Intended changes to commands: selectors, `--allow-new`, `accept`, and what `prove` makes of them after."""

from dataclasses import replace
from pathlib import Path

import pytest

from lzreplay import ReplayHarness
from lzreplay._actions.accept import Accept
from lzreplay._actions.prove import Prove
from lzreplay._actions.running import run
from lzreplay._actions.verify import Verify
from lzreplay._check.check import Check
from lzreplay._project.checking import check_project
from lzreplay._project.config import load_project
from lzreplay._project.results import ProjectReport, Result
from lzreplay._report.terminal import project_lines
from tests.support import lzreplay
from tests.temporal.histories import (
    HISTORIES,
    TEMPORAL,
    against_fingerprint,
    against_history,
    commit,
    edited_text,
)

ORDER, PAIR = (TEMPORAL / "charges" / name for name in ("order.json", "pair.json"))
COUPON = ("    cents: int\n", "    cents: int\n    coupon: str | None = None\n")
HUNDREDFOLD = ("Charge(email, cents)", "Charge(email, cents * 100)")
NO_TIMER = ("await workflow.sleep(1)", "pass")
SELECTOR = "*:activity.charge.input[0].coupon"


@pytest.fixture
def shop(edited):
    return lambda *edits: edited("charge_workflows", *edits)


@pytest.mark.parametrize("source", [ORDER, PAIR])
@pytest.mark.parametrize("leeway", [{"ignore": SELECTOR}, {"allow_new": True}])
def test_a_new_optional_field_passes_and_the_rest_of_the_argument_is_still_compared(leeway, source, shop):
    fingerprint = ReplayHarness(shop(), values=True).record(source)
    for edits, paths in [(COUPON, set()), (COUPON + HUNDREDFOLD, {"activity.charge.input[0]['cents']"})]:
        changed = shop(*edits)
        assert {one.path for one in ReplayHarness(changed, **leeway).check(source, fingerprint)} == paths
        assert {one.path for one in against_history(changed, source, **leeway)} == paths


def test_a_selector_for_another_type_hides_nothing(shop):
    [finding] = against_history(shop(*COUPON), ORDER, ignore="Pair:activity.charge.input[0].coupon")
    assert finding.path == "activity.charge.input[0]['coupon']"


def test_allow_new_passes_an_attribute_that_comes_with_a_patch(shop):
    patch = '        if workflow.patched("w"):\n            self.waited = await workflow.sleep(9)\n'
    edits = ('"new"\n', '"new"\n        self.waited = False\n', '"paid"\n', f'"paid"\n{patch}')
    assert against_fingerprint(shop(), shop(*edits), ORDER) != []
    assert against_fingerprint(shop(), shop(*edits), ORDER, allow_new=True) == []


@pytest.mark.parametrize(
    ("old", "new", "label"),
    [
        ("timeout=SOON", "timeout=SOON, heartbeat_timeout=SOON", "activity.charge.timeout"),
        ("timeout=SOON", "timeout=SOON, summary='pay'", "activity.charge.summary"),
        ("timeout=SOON", "timeout=SOON, cancellation_type=2", "activity.charge.cancellation_type"),
        (
            'self.status = "paid"',
            'self.status = "paid"; workflow.set_current_details("paid")',
            "workflow.current_details",
        ),
    ],
)
def test_allow_new_passes_no_new_setting_of_a_command(old, new, label, shop):
    findings = against_fingerprint(shop(), shop(old, new), ORDER, values=True, allow_new=True)
    assert [one.label for one in findings] == [label]


@pytest.fixture
def recorded(shop, tmp_path, monkeypatch):
    """A check of the workflows with these edits, whose fingerprint is of those without."""
    monkeypatch.chdir(tmp_path)
    ReplayHarness(shop(), values=True).record(ORDER).save(tmp_path / "shop.lzfp")
    return lambda *edits: Check(shop(*edits), ORDER, tmp_path / "shop.lzfp", name="shop", fresh=False)


def labels(report):
    return [(one.label, one.cause) for one in report.findings]


def test_prove_passes_a_difference_from_the_history_once_it_is_accepted(recorded):
    accept, differing = Accept([SELECTOR], "Coupons"), [("activity.charge.input", None)]
    report = run(recorded(*COUPON), Prove())
    assert labels(report) == differing and "once the check's baseline" in report.findings[0].detail
    assert run(recorded(*COUPON, *HUNDREDFOLD), accept).outcome == "divergent"
    assert run(recorded(*COUPON), accept).errors == []
    report = run(recorded(*COUPON), Prove())
    assert (report.outcome, report.notes["shared_with_the_baseline"]) == (
        "ok",
        {"activity.charge.input in Order"},
    )
    results = [Result("shop", "verify", run(recorded(*COUPON), Verify())), Result("shop", "prove", report)]
    lines = project_lines(ProjectReport(results, Path()))
    assert [one for one in lines if "Differs" in one] == [
        "Differs from the history: activity.charge.input in Order"
    ]
    assert labels(run(recorded(*COUPON, *HUNDREDFOLD), Prove())) == differing
    assert labels(run(replace(recorded(*COUPON), fingerprint=None), Prove())) == differing
    assert labels(run(replace(recorded(*COUPON), source=PAIR), Prove())) == differing


def test_prove_still_fails_for_a_hidden_input_that_the_fingerprint_shares(recorded, monkeypatch):
    monkeypatch.setenv("SHOP_FEE", "5")
    reading = ("Charge(email, cents)", "Charge(email, cents + len(os.environ.get('SHOP_FEE', '')))")
    check = recorded(
        *reading, "import asyncio", "import asyncio, os", "@workflow.defn", "@workflow.defn(sandboxed=False)"
    )
    assert run(check, Accept(["activity.charge.input"], "A fee")).errors == []
    report = run(check, Prove())
    assert labels(report) == [("activity.charge.input", "environment")]
    assert "baseline" not in report.findings[0].detail


def test_a_fingerprint_does_not_share_what_it_ignores(recorded, shop):
    fingerprint = ReplayHarness(shop(), ignore="activity.*").record(ORDER)
    assert run(replace(recorded(*COUPON), fingerprint=fingerprint), Prove()).outcome == "divergent"


def test_what_would_get_runs_stuck_is_neither_accepted_nor_ignored(recorded):
    check = replace(recorded(*NO_TIMER), ignore=("workflow.*",), allow_new=True)
    for action in (Accept(["*"], "No wait"), Prove()):
        assert ("workflow.commands", None) in labels(run(check, action))


def test_prove_passes_a_difference_from_the_history_that_the_revision_shares(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    commit(tmp_path, "merged_flows.py", edited_text("charge_workflows", *COUPON))
    (tmp_path / "merged_flows.py").write_text(
        edited_text("charge_workflows", *COUPON, "sleep(1)", "sleep(2)")
    )
    report = run(Check("merged_flows", ORDER, against="HEAD", fresh=False), Prove())
    assert labels(report) == [("timer.duration", None)]


def test_a_run_with_a_patch_that_the_revision_lacks_is_held_to_its_history(repository_of_runs):
    def compare(*edits):
        flows.write_text(edited_text("workflows", *edits))
        (result,) = check_project(project=load_project(flows.parent), run=["compare"]).results
        assert result.report.errors == []
        return result.report

    flows, wrong = repository_of_runs, ("fraud_check, order.customer", "fraud_check, 'nobody'")
    report = compare()
    assert (report.outcome, report.unchecked_streams) == ("ok", 1)
    assert list(report.notes["not_in_the_revision"]) == ["OrderSaga"]
    assert labels(compare(*wrong)) == [("activity.fraud_check.input", None)]
    assert lzreplay("record", "flows", cwd=flows.parent).returncode == 0
    assert compare(*wrong).notes["shared_with_the_baseline"] == {"activity.fraud_check.input in OrderSaga"}


@pytest.fixture
def repository_of_runs(tmp_path):
    """The file of workflows, whose committed version lacks the patch that one of the runs has."""
    patch = (
        '            if workflow.patched("fraud-check"):\n'
        "                await call(fraud_check, order.customer)\n"
    )
    commit(tmp_path, "flows.py", edited_text("workflows", patch, ""))
    sources = [str(HISTORIES / name) for name in ("order-ok.json", "order-ok-ship.json")]
    config = (
        f"[checks.flows]\nsubject = 'flows'\nsource = {sources}\nagainst = 'HEAD'\nfingerprint = 'f.lzfp'\n"
    )
    (tmp_path / "lzreplay.toml").write_text(config)
    return tmp_path / "flows.py"
