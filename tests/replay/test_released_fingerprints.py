"""Unchanged code still verifies against what 0.1.0 recorded, where version 2 observes it otherwise."""

import pytest

from lzreplay import ReplayFingerprint, ReplayHarness
from tests.golden.subjects import released
from tests.support import ROOT

FOLDER = ROOT / "tests" / "golden" / "subjects"
LOG = FOLDER / "log.jsonl"


def verified(name):
    harness = ReplayHarness(getattr(released, name))
    harness.verify(LOG, ReplayFingerprint.load(FOLDER / f"{name.lower()}.lzfp"))
    return harness.report


@pytest.mark.parametrize("name", released.NAMES)
def test_it_verifies(name):
    assert verified(name).outcome == "ok"


@pytest.mark.parametrize(("name", "lack"), [("Draft", "the Placed that apply returned"), ("Tasks", "tasks")])
def test_what_it_never_saw_is_named(name, lack):
    assert any(lack in item for item in verified(name).notes["version_1_lacks"])


def test_a_change_that_it_did_see_is_still_found(monkeypatch):
    monkeypatch.setattr(
        released.Rows, "apply", lambda self, event: setattr(self, "order", released.Order(id=0))
    )
    old = ReplayFingerprint.load(FOLDER / "rows.lzfp")
    assert ReplayHarness(released.Rows).check(LOG, old)[0].label == "order"
