"""Each kind of command, against histories that a real server recorded."""

import pytest

from lzreplay import ReplayHarness
from tests.temporal.histories import HISTORIES, ODD, TOUR, against_history, events_of, save

# The history, the label of the first finding, and the edit.
EDITS = [
    ("parent-1", "child.Listener.input", '"second"', '"2nd"'),
    ("parent-1", "child.Listener.timeout", "timedelta(hours=2)", "timedelta(hours=3)"),
    ("parent-1", "child.Listener.timeout", ", task_timeout=timedelta(seconds=25)", ""),
    ("parent-1", "child.Listener.timeout", "timedelta(minutes=5)", "timedelta(minutes=6)"),
    (
        "parent-1",
        "child.Listener.parent_close_policy",
        "ParentClosePolicy.ABANDON",
        "ParentClosePolicy.TERMINATE",
    ),
    ("parent-1", "child.Listener.id_reuse_policy", "REJECT_DUPLICATE", "ALLOW_DUPLICATE"),
    ("parent-1", "child.Listener.retry_policy", "retry_policy=RetryPolicy(maximum_attempts=3), ", ""),
    ("parent-1", "child.Listener.memo", '"red"}', '"blue"}'),
    ("parent-1", "child.Listener.search_attributes", '"gold"', '"tin"'),
    ("parent-1", "child.Listener.summary", "the first child", "a child"),
    ("parent-1", "child.Listener.priority", "priority_key=2", "priority_key=3"),
    ("parent-1", "child.Listener.task_queue", '-third")', '-third", task_queue="other")'),
    ("parent-1", "child.Listener.cron_schedule", '-third")', '-third", cron_schedule="@daily")'),
    ("parent-1", "signal.tell.input", '{"price": 10}', '{"price": 10.5}'),
    ("parent-1", "signal.tell.workflow_id", "handle(second.id)", "handle(third.id)"),
    ("parent-1", "signal.tell.type", 'signal("tell"', 'signal("ask"'),
    ("parent-1", "cancel_workflow.workflow_id", "handle(fourth.id)", "handle(first.id)"),
    ("parent-1", "memo.upsert", '"told"', '"untold"'),
    ("parent-1", "search_attributes.upsert", "value_set(4)", "value_set(5)"),
    ("parent-1", "search_attributes.upsert", ", TIER.value_unset()", ""),
    ("limits-1", "activity.echo.timeout", "seconds=40", "seconds=41"),
    ("limits-1", "activity.echo.timeout", "hours=9", "seconds=9"),
    ("limits-1", "activity.echo.timeout", "schedule_to_start_timeout=timedelta(seconds=50), ", ""),
    ("limits-1", "activity.echo.retry_policy", '["A", "B"]', '["A"]'),
    ("limits-1", "activity.echo.input", "echo, 4,", "echo, 3,"),
    ("limits-1", "activity.echo.task_queue", "task_queue=workflow.info().task_queue", 'task_queue="gpu"'),
    ("limits-1", "activity.echo.headers", '"acme"', '"other"'),
    ("limits-1", "continue_as_new.type", "continue_as_new(1)", 'continue_as_new(1, workflow="Other")'),
    ("limits-1", "continue_as_new.memo", "continue_as_new(1)", 'continue_as_new(1, memo={"a": 1})'),
    ("limits-2", "continue_as_new.timeout", "run_timeout=timedelta(minutes=9), ", ""),
    ("limits-2", "continue_as_new.memo", 'memo={"last": True}, ', ""),
    ("limits-3", "workflow.commands", 'return "finished"', 'raise ApplicationError("no")'),
    (
        "desk-1",
        "update.add.result",
        'return {"total": self.total, "tags": self.tags}\n\n    @add',
        "return 0\n\n    @add",
    ),
    ("desk-1", "update.add.failure", '"Superstition"', '"Omen"'),
    ("desk-1", "update.add.validator", "amount > 100", "amount > 20"),
    ("desk-1", "activity.echo.input", '"grey", "pink"', '"grey"'),
    ("desk-1", "cancel_timer", "self.clerk.served += 1", "self.alarm.cancel()"),
    ("desk-1", "workflow", "wait_condition(lambda: False)", "wait_condition(lambda: self.clerk.served)"),
    ("desk-1", "memo", "self.clerk.served += 1", 'workflow.upsert_memo({"a": 1})'),
    (
        "desk-1",
        "local_activity.echo",
        "self.clerk.served += 1",
        "workflow.start_local_activity(echo, start_to_close_timeout=SOON)",
    ),
    ("stateless-1", "workflow.failure", '["detail", 1]', '["detail", 2]'),
    ("stateless-1", "workflow.failure", 'type="Warmup"', 'type="Warmup", non_retryable=True'),
    ("stateless-3", "activity.echo.input", "after {", "later {"),
    ("caller-1", "nexus.greet.input", '"Ada"', '"Eve"'),
    ("caller-1", "nexus.greet.timeout", "seconds=45", "seconds=5"),
    ("caller-1", "nexus.greet.headers", '"yes"', '"no"'),
]


def workflow_of(tour, history):
    return getattr(tour, history.partition("-")[0].capitalize())


def check(tour, history, **options):
    return against_history(
        workflow_of(tour, history), TOUR / f"{history}.json", interceptor=tour.Tenant, **options
    )


@pytest.fixture
def fingerprint_of(edited):
    def record(history):
        tour = edited("tour_workflows")
        return ReplayHarness(workflow_of(tour, history), interceptor=tour.Tenant).record(
            TOUR / f"{history}.json"
        )

    return record


def test_the_unchanged_tour_passes(edited):
    tour = edited("tour_workflows")
    harness = ReplayHarness(tour.WORKFLOWS, interceptor=tour.Tenant, observe_query="status")
    harness.verify(TOUR, harness.record(TOUR))
    assert harness.report.streams == 17


@pytest.mark.parametrize(
    ("history", "label", "old", "new"), EDITS, ids=[f"{edit[1]}: {edit[2]}" for edit in EDITS]
)
def test_a_changed_command_is_caught(history, label, old, new, edited, fingerprint_of):
    after = edited("tour_workflows", old, new)
    [finding, *_] = check(after, history)
    assert (finding.label, finding.type) == (label, workflow_of(after, history).__name__)
    assert finding.expected != finding.actual
    assert after.__name__ in finding.location
    harness = ReplayHarness(workflow_of(after, history), interceptor=after.Tenant)
    verified = harness.check(TOUR / f"{history}.json", fingerprint_of(history))
    assert any(one.label.startswith(label) for one in verified)


def test_a_wait_that_was_removed_is_caught(edited, cases_on_path):
    hasty = edited("odd_workflows", "lambda: self.go", "lambda: True")
    [finding] = against_history(hasty.Flaky, ODD / "failed-task.json")
    assert (finding.label, finding.seq) == ("activity.notify.timing", 21)
    assert "no longer waits for WorkflowExecutionSignaled" in finding.detail


def test_a_command_that_vanishes_from_the_last_task_is_caught(edited, tmp_path):
    still_open = save(tmp_path / "open.json", events_of(HISTORIES / "order-ok.json")[:21])
    changed = edited("workflows", ", timeout=timedelta(days=3)", "")
    assert [finding.seq for finding in against_history(changed.OrderSaga, still_open)] == [21]


def test_an_end_that_vanishes_is_caught(edited):
    tour = edited("tour_workflows", 'return "finished"', "await workflow.wait_condition(lambda: False)")
    [finding] = check(tour, "limits-3")
    assert (finding.seq, finding.expected) == (35, "the workflow completes")


def test_a_changed_command_is_caught_where_nondeterminism_fails_the_workflow(edited):
    changed = edited("workflows", "call(reserve,", "call(release,")
    findings = against_history(changed.WORKFLOWS, HISTORIES, failure_type=Exception)
    assert [finding.seq for finding in findings] == [9] * 4


def test_a_failure_type_turns_an_exception_into_the_workflows_failure(edited):
    tour = edited(
        "tour_workflows", 'ApplicationError("first attempt", ["detail", 1], type="Warmup")', "KeyError()"
    )
    assert check(tour, "stateless-1")[0].kind == "raised"
    assert check(tour, "stateless-1", failure_type=LookupError)[0].label == "workflow.failure"


@pytest.mark.parametrize(
    ("history", "old", "new"),
    [
        (
            "limits-1",
            "echo, 4, activity_id",
            "echo, 4, schedule_to_close_timeout=timedelta(days=1), activity_id",
        ),
        (
            "limits-1",
            "backoff_coefficient=1.5",
            "backoff_coefficient=1.5, initial_interval=timedelta(seconds=1)",
        ),
        ("limits-1", '["A", "B"]', '["B", "A"]'),
        ("parent-1", '-third")', '-third", task_timeout=timedelta(seconds=10))'),
        (
            "desk-1",
            '{"red", "green", "blue", "cyan", "grey", "pink"}',
            'set("pink grey cyan blue green red".split() * 9)',
        ),
    ],
)
def test_spelling_out_what_the_server_records_anyway_passes(history, old, new, edited, fingerprint_of):
    tour = edited("tour_workflows", old, new)
    assert check(tour, history) == []
    harness = ReplayHarness(workflow_of(tour, history), interceptor=tour.Tenant)
    assert harness.check(TOUR / f"{history}.json", fingerprint_of(history)) == ()


def test_a_missing_interceptor_is_named_as_the_likely_cause(edited):
    [finding] = against_history(edited("tour_workflows").Limits, TOUR / "limits-1.json")
    assert "--interceptor" in finding.detail


def test_the_namespace_of_files_can_be_given(edited):
    [finding] = check(edited("tour_workflows"), "stateless-2", namespace="prod")
    assert (finding.expected, finding.actual) == ("'default'", "'prod'")
