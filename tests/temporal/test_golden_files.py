"""These must hold on every version of the SDK, and in every later release of ours."""

import json

import pytest

from lzreplay import ReplayFingerprint, ReplayHarness
from tests.support import ROOT
from tests.temporal.histories import HISTORIES, ORDER, TEMPORAL, TOUR, events_of, log_digests, save

GOLDEN = ROOT / "tests" / "golden" / "temporal"


@pytest.mark.parametrize("folder", ["histories", "odd", "tour"])
def test_log_digests_have_not_moved(folder):
    assert log_digests(TEMPORAL / folder) == json.loads((GOLDEN / "log-digests.json").read_text())[folder]


def test_the_order_fingerprint_still_verifies(edited):
    harness = ReplayHarness(edited("workflows").WORKFLOWS)
    assert harness.check(HISTORIES, ReplayFingerprint.load(GOLDEN / "orders.lzfp")) == ()
    assert harness.report.events == 253


def test_a_version_1_fingerprint_still_covers_a_task_that_a_server_may_forget(edited, tmp_path):
    harness = ReplayHarness(edited("workflows").OrderSaga)
    deciding = save(tmp_path / "deciding.json", events_of(ORDER)[:27])
    assert harness.check(deciding, ReplayFingerprint.load(GOLDEN / "deciding.lzfp")) == ()
    assert harness.report.events == 27


def test_the_tour_fingerprint_still_verifies(edited):
    tour = edited("tour_workflows")
    harness = ReplayHarness(tour.WORKFLOWS, interceptor=tour.Tenant)
    assert harness.check(TOUR, ReplayFingerprint.load(GOLDEN / "tour.lzfp")) == ()
    assert harness.report.streams == 17
