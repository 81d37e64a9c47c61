"""What only a fingerprint sees."""

import pytest

from lzreplay import ReplayEncodingError, ReplayHarness, ReplaySubjectError, ReplayUsageError
from tests.support import lzreplay_json
from tests.temporal.histories import (
    HISTORIES,
    ORDER,
    TOUR,
    against_fingerprint,
    against_history,
    commit,
    edited_text,
    events_of,
    save,
)

DESK = TOUR / "desk-1.json"


def differences(edited, history, *edit, **options):
    name = history.stem.partition("-")[0].capitalize()
    before, after = edited("tour_workflows"), edited("tour_workflows", *edit)
    fingerprint = ReplayHarness(
        getattr(before, name), values=True, interceptor=before.Tenant, **options
    ).record(history)
    harness = ReplayHarness(getattr(after, name), options.get("stride", 1), interceptor=after.Tenant)
    return harness.check(history, fingerprint)


@pytest.mark.parametrize(
    ("history", "label", "old", "new"),
    [
        ("desk-1", "clerk", "served += 1", "served += 2"),
        ("desk-1", "jobs", '"cost": 5', '"cost": 6'),
        ("desk-1", "inbox", '("first", asyncio', '("second", asyncio'),
        ("desk-1", "opened", "2026, 1, 5", "2026, 1, 6"),
        ("desk-1", "handlers", '"add": self.add', '"add": self.nudge'),
        ("desk-1", "last_error", "self.last_error = error", "self.last_error = error.cause"),
        ("local-1", "local_activity.linger.input", "linger, 2.5", "linger, 25"),
        ("local-1", "local_activity.shaky.retry_policy", "milliseconds=300", "milliseconds=400"),
        ("limits-2", "continue_as_new.retry_policy", "maximum_attempts=2", "maximum_attempts=9"),
        (
            "limits-1",
            "activity.echo.cancellation_type",
            "echo, 1,",
            "echo, 1, cancellation_type=workflow.ActivityCancellationType.ABANDON,",
        ),
    ],
)
def test_a_change_beside_the_machinery_is_caught(history, label, old, new, edited):
    assert [finding.label for finding in differences(edited, TOUR / f"{history}.json", old, new)] == [label]


def test_a_stride_still_sees_every_local_activity(edited):
    [finding] = differences(edited, TOUR / "local-1.json", "linger, 2.5", "linger, 25", stride=100)
    assert finding.label == "local_activity.linger.input"


def test_machinery_and_unasked_queries_are_listed(edited):
    harness = ReplayHarness(edited("tour_workflows").Desk, observe_query="status")
    harness.record(DESK)
    listed = harness.report.notes["unobserved"]
    assert {"lock (Lock)", "alarm (Task)", "each ActivityHandle in jobs", "query has"} <= listed
    assert "query status" not in listed


def test_a_new_lock_is_no_change(edited):
    assert differences(edited, DESK, "self.jobs = {}", "self.jobs, self.guard = {}, asyncio.Lock()") == ()


@pytest.mark.parametrize(
    "held",
    [
        "workflow.random()",
        "workflow.info()",
        "workflow.logger",
        "workflow.metric_meter().create_counter('served')",
        "workflow.payload_converter()",
        "[workflow.now(), workflow.uuid4(), RetryPolicy(), TIER]",
        "{self.alarm, asyncio.Future()}",
        "{self.alarm: 1, asyncio.Future(): 2}",
        "__import__('functools').partial(self.add, 1)",
        "__import__('pathlib').PurePosixPath('a')",
        "[asyncio.Event(), asyncio.Semaphore(2), asyncio.PriorityQueue()]",
        "asyncio.gather(self.alarm, return_exceptions=True)",
    ],
)
def test_what_workflows_commonly_hold_needs_no_glue(held, edited):
    first = "self.inbox.put_nowait("
    harness = ReplayHarness(edited("tour_workflows", first, f"self.held = {held}; {first}").Desk)
    assert harness.check(DESK, harness.record(DESK)) == ()


def test_the_sandbox_does_not_show_in_the_fingerprint(edited):
    from temporalio.worker import UnsandboxedWorkflowRunner

    desk = edited("tour_workflows").Desk
    fingerprint = ReplayHarness(desk).record(DESK)
    assert ReplayHarness(desk, runner=UnsandboxedWorkflowRunner).check(DESK, fingerprint) == ()


def test_the_sandbox_is_on(edited):
    tour = edited("tour_workflows", '"cost": 5', '"cost": dt.datetime.now()')
    [finding] = against_history(tour.Desk, DESK)
    assert (finding.kind, finding.seq) == ("raised", 3)
    assert "RestrictedWorkflowAccessError" in finding.actual


def test_a_workflow_with_no_attributes_is_checked(edited):
    harness = ReplayHarness(edited("tour_workflows").Stateless)
    harness.verify(TOUR / "stateless-2.json", harness.record(TOUR / "stateless-2.json"))
    assert harness.report.outcome == "ok"


def test_what_eviction_runs_is_not_state(edited):
    old = "await workflow.wait_condition(lambda: False)"
    assert differences(edited, DESK, old, f"try: {old}\n        finally: self.total = -1") == ()


def test_a_value_with_no_encoding_is_an_error_until_it_is_taught(edited):
    holding = (
        "self.total = 0\n        self.approved",
        "self.total, self.hash = 0, hashlib.md5()\n        self.approved",
    )
    with pytest.raises(ReplayEncodingError, match="cannot encode hash"):
        ReplayHarness(
            edited("tour_workflows", *holding, "import nexusrpc", "import hashlib, nexusrpc").Desk
        ).record(DESK)
    lesson = "import hashlib, lzreplay, nexusrpc\n"
    lesson += "lzreplay.register_encoder(type(hashlib.sha3_224()), lambda h: h.digest())"
    taught = edited(
        "tour_workflows", holding[0], holding[1].replace("md5", "sha3_224"), "import nexusrpc", lesson
    )
    assert against_history(taught.Desk, DESK) == []


def test_a_query_that_changes_state_is_named(edited):
    tour = edited(
        "tour_workflows",
        "def status(self) -> dict:",
        "def status(self) -> dict:\n        self.clerk.served += 1",
    )
    [finding] = against_history(tour.Desk, DESK, observe_query="status")
    assert (finding.label, finding.cause) == ("clerk", "observation")


def test_a_query_that_raises_at_first_is_still_compared(edited):
    answer = 'def status(self) -> dict:\n        return {"total": self.total, "tags": self.tags}'
    late = "def status(self) -> dict:\n        return self.last_error.cause.message"
    before, after = (edited("tour_workflows", answer, late + more).Desk for more in ("", ".upper()"))
    fingerprint = ReplayHarness(before, observe_query="status").record(DESK)
    [finding] = ReplayHarness(after).check(DESK, fingerprint)
    assert (finding.label, finding.actual) == ("query.status", "'NO STOCK'")


@pytest.mark.parametrize(
    ("query", "cause"), [("stats", "The queries are: has, status"), ("has", "takes arguments")]
)
def test_a_query_that_cannot_be_asked_is_an_error(query, cause, edited):
    with pytest.raises(ReplayUsageError, match=cause):
        ReplayHarness(edited("tour_workflows").Desk, observe_query=query).record(DESK)


def test_ignoring_everything_is_no_pass(edited):
    with pytest.raises(ReplaySubjectError, match="every label is ignored"):
        ReplayHarness(edited("workflows").OrderSaga, ignore="*").record(ORDER)


@pytest.mark.parametrize("length", [6, 21, 22, 24, 25, 26, 27, 30])
def test_a_run_that_went_on_is_checked_as_far_as_it_was_recorded(length, edited, tmp_path):
    earlier = save(tmp_path / "earlier.json", events_of(ORDER)[:length])
    fingerprint = ReplayHarness(edited("workflows").OrderSaga).record(earlier)
    harness = ReplayHarness(edited("workflows").OrderSaga)
    assert harness.check(ORDER, fingerprint, allow_appended=True) == ()
    assert harness.report.events + harness.report.unchecked_events == 70
    changed = ReplayHarness(
        edited("workflows", '"new"', '"fresh"', '"awaiting-approval"', '"waiting"').OrderSaga
    )
    assert changed.check(ORDER, fingerprint, allow_appended=True)[0].label == "status"


WORKED_OUT = """        return self.tracking

    @property
    def label(self):
        return f"{workflow.info().workflow_type} {workflow.now().year > 2000} v1"

    async def waits_on(self):
        return [workflow.now(), asyncio.Lock(), "v1"]

    def orders(self):
        return workflow.upsert_memo({"seen": True})
"""


@pytest.mark.parametrize("name", ["label", "waits_on"])
def test_an_observed_property_or_method_runs_inside_the_workflow(name, edited):
    before, after = (
        edited("workflows", "        return self.tracking\n", WORKED_OUT.replace("v1", version)).Shipment
        for version in ("v1", "v2")
    )
    source = HISTORIES / "order-ok-ship.json"
    assert against_fingerprint(before, before, source, observe=name) == []
    [finding] = against_fingerprint(before, after, source, values=True, observe=name)
    assert (finding.label, "v2" in finding.actual) == (name, True)


def test_an_observed_method_cannot_give_a_command(edited):
    shipment = edited("workflows", "        return self.tracking\n", WORKED_OUT).Shipment
    harness, source = ReplayHarness(shipment, observe="orders"), HISTORIES / "order-ok-ship.json"
    with pytest.raises(ReplayUsageError, match="only raised"):
        harness.verify(source, harness.record(source))


def test_compare_reads_the_properties_of_a_workflow(tmp_path):
    text = edited_text("workflows", "        return self.tracking\n", WORKED_OUT)
    commit(tmp_path, "flows.py", text)
    (tmp_path / "flows.py").write_text(text.replace("v1", "v2"))
    arguments = ("flows", HISTORIES / "order-ok-ship.json", "--against", "HEAD")
    [finding] = lzreplay_json("compare", *arguments, cwd=tmp_path)[1]["findings"]
    assert (finding["label"], finding["actual"]) == ("label", "'Shipment True v2'")


ORDINARY = """self.clerk.guard, self.answer = workflow.logger, UNSET
        self.tree = Clerk(self)
        self.tree.kids = [kid := Clerk(self)]
        kid.up, kid.peers = self.tree, {kid, self.condition}
        self.crew = [Clerk(self) for _ in range(9)]
        for one in self.crew:
            one.peers, one.guard = {*self.crew, self.condition}, workflow.logger
        self.total = 0"""


@pytest.mark.parametrize(
    ("old", "new", "path", "actual"),
    [
        ("kid.peers = self.tree", "kid.peers = kid", "tree.kids[0].up", "<the Clerk at .kids[0]>"),
        ("logger, UNSET", "logger, ABSENT", "answer", "<sentinel ABSENT>"),
        ("served += 1", "served += 2", "clerk.served", "2"),
    ],
)
def test_ordinary_objects_are_observed(old, new, path, actual, edited):
    ordinary = "self.total = 0", ORDINARY, "class Clerk", "UNSET, ABSENT = object(), object()\nclass Clerk"
    harness = ReplayHarness(edited("tour_workflows", *ordinary).Desk, values=True, ignore="crew[*].served")
    fingerprint = harness.record(DESK)
    assert "each LoggerAdapter in clerk" in harness.report.notes["unobserved"]
    [finding] = ReplayHarness(
        edited("tour_workflows", *ordinary, old, new).Desk, ignore="crew[*].served"
    ).check(DESK, fingerprint)
    assert (finding.path, finding.actual) == (path, actual)
