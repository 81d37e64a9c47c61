"""Every field of every command is compared, and what a server does to one raises no alarm."""

import pytest
from lzreplay_adapters.temporal import bridge, bridge_fields
from temporalio import workflow

from lzreplay import ReplayHarness
from tests.temporal.histories import EDGES, TOUR, against_fingerprint, against_history, line_of


def test_every_field_of_this_sdks_commands_is_compared_or_left_out_for_a_reason():
    assert bridge.unknown_fields() == {}


def test_a_field_that_a_newer_sdk_adds_is_listed(edited, monkeypatch, request):
    monkeypatch.setitem(bridge_fields.COMPARED, "start_timer", "seq")
    bridge.unknown_fields.cache_clear()
    request.addfinalizer(bridge.unknown_fields.cache_clear)
    harness = ReplayHarness(edited("edge_workflows").Labelled)
    harness.record(EDGES / "labelled.json")
    assert harness.report.notes["unobserved"] == {"start_timer.start_to_fire_timeout (new in this SDK)"}


@pytest.mark.parametrize("name", ["forever", "tagged", "labelled", "colours"])
def test_unchanged_code_agrees_with_what_the_server_made_of_its_commands(name, edited):
    assert against_history(edited("edge_workflows").WORKFLOWS, EDGES / f"{name}.json") == []


INTENT = "versioning_intent=workflow.VersioningIntent.DEFAULT"
UPGRADE = "initial_versioning_behavior=workflow.ContinueAsNewVersioningBehavior.AUTO_UPGRADE"
GROUP = 'event_groups=[workflow.create_event_group("pay")]'
ADDED = {"ContinueAsNewVersioningBehavior": UPGRADE, "create_event_group": GROUP}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("history", "label", "old", "new"),
    [
        ("labelled", "activity.echo.summary", ', summary="charge the card"', ""),
        ("labelled", "timer.summary", "sleep(0.01)", 'sleep(0.01, summary="new")'),
        ("labelled", "activity.echo.versioning_intent", 'card"', f'card", {INTENT}'),
        ("labelled", "activity.echo.event_groups", 'card"', f'card", {GROUP}'),
        ("tagged", "continue_as_new.versioning_behavior", "as_new(1)", f"as_new(1, {UPGRADE})"),
        ("tagged", "continue_as_new.versioning_intent", "as_new(1)", f"as_new(1, {INTENT})"),
        ("tagged", "search_attributes.upsert", "value_set([])", 'value_set(["a"])'),
        ("forever", "child.Forever.versioning_intent", "retry_policy=retry", f"retry_policy=retry, {INTENT}"),
        ("forever", "child.Forever.details", "retry_policy=retry", 'retry_policy=retry, static_details="d"'),
        ("forever", "activity.echo.timeout", "heartbeat_timeout=FOREVER", "heartbeat_timeout=FOREVER / 2"),
        ("local-1", "local_activity.shaky.local_retry_threshold", "milliseconds=100", "milliseconds=90"),
        ("local-1", "local_activity.linger.summary", "linger, 2.5,", 'linger, 2.5, summary="slow",'),
        ("parent-1", "cancel_workflow.reason", "(fourth.id).cancel()", '(fourth.id).cancel(reason="late")'),
    ],
)
def test_a_field_that_is_set_changed_or_unset_is_caught(history, label, old, new, edited):
    if any(text in new and not hasattr(workflow, name) for name, text in ADDED.items()):
        pytest.skip("this SDK lacks the field")
    module, folder = ("tour_workflows", TOUR) if "-" in history else ("edge_workflows", EDGES)
    before, after = edited(module).WORKFLOWS, edited(module, old, new).WORKFLOWS
    for one, other in [(before, after), (after, before)]:
        findings = against_fingerprint(one, other, folder / f"{history}.json")
        if findings[0].kind == "raised" and "unexpected keyword" in findings[0].actual:
            pytest.skip("this SDK lacks the field")
        assert [finding.label for finding in findings] == [label]


@pytest.mark.parametrize(
    ("old", "new", "path"),
    [
        ("colours[:]", "colours[::-1]", "activity.echo.input[0][0]"),
        ("list(colours)", "colours[::-1]", "activity.echo.input[0]['ranked'][0]"),
    ],
)
def test_a_set_excuses_no_order_but_its_own(old, new, path, edited):
    before, after = edited("edge_workflows").Colours, edited("edge_workflows", old, new).Colours
    history = EDGES / "colours.json"
    assert [finding.path for finding in against_history(after, history)] == [path]
    assert [finding.path for finding in against_fingerprint(before, after, history)] == [path]


def test_a_set_in_any_order_is_the_same_set(edited):
    backwards = (
        "class set(frozenset):\n    def __iter__(self): return reversed([*super().__iter__()])\nSOON ="
    )
    before, after = edited("edge_workflows").Colours, edited("edge_workflows", "SOON =", backwards).Colours
    assert against_history(after, EDGES / "colours.json") == []
    assert against_fingerprint(before, after, EDGES / "colours.json") == []


@pytest.mark.parametrize(
    ("old", "label"),
    [
        ("echo, set(colours)", "activity.echo.input"),
        ('"all": set(colours)', "activity.echo.input"),
        ('"seen": set(colours)', "memo.upsert"),
        ('paint", set(colours)', "workflow.failure"),
    ],
)
def test_a_sorted_list_that_becomes_a_set_is_caught(old, label, edited):
    before = edited("edge_workflows", old, old.replace("set(", "sorted(")).Colours
    [finding] = against_fingerprint(before, edited("edge_workflows").Colours, EDGES / "colours.json")
    assert (finding.label, finding.detail) == (label, None)


def test_a_query_whose_sorted_answer_becomes_a_set_is_caught(edited):
    def gate(answer):
        query = f"@workflow.query\n    def keys(self): return {answer}\n\n    @workflow.signal\n    def note("
        return edited("edge_workflows", "@workflow.signal\n    def note(", query).Notes

    findings = against_fingerprint(gate("[1, 2]"), gate("{1, 2}"), EDGES / "notes.json", observe_query="keys")
    assert [finding.label for finding in findings] == ["query.keys"]


def test_a_search_attribute_of_another_type_is_caught(edited):
    before = edited("tour_workflows")
    after = edited("tour_workflows", 'for_keyword("Tier")', 'for_text("Tier")')
    [finding] = against_fingerprint(
        before.WORKFLOWS, after.WORKFLOWS, TOUR / "parent-1.json", values=True, interceptor=before.Tenant
    )
    assert finding.path.endswith(".search_attributes['Tier']['type']")
    assert (finding.expected, finding.actual) == ("'Keyword'", "'Text'")


def test_other_current_details_are_caught_at_their_line(edited):
    def labelled(text):
        nap = "await workflow.sleep(0.01)\n\n\n"
        return edited("edge_workflows", nap, f"workflow.set_current_details({text!r}); {nap}").Labelled

    [finding] = against_fingerprint(labelled("paid"), labelled("refused"), EDGES / "labelled.json")
    assert (finding.label, finding.actual) == ("workflow.current_details", "'refused'")
    assert finding.location.endswith(f":{line_of('edge_workflows', 'charge the card') + 1}")


def test_another_versioning_behavior_is_caught(edited):
    pinned = "(versioning_behavior=VersioningBehavior.PINNED)\nclass Labelled"
    edits = ("\nclass Labelled", pinned, "import RetryPolicy", "import VersioningBehavior, RetryPolicy")
    before, after = edited("edge_workflows").Labelled, edited("edge_workflows", *edits).Labelled
    [finding] = against_fingerprint(before, after, EDGES / "labelled.json")
    assert (finding.label, finding.actual) == ("workflow.versioning_behavior", "'PINNED'")
