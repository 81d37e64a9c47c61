import base64
import copy
import gzip
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lzreplay_adapters.temporal import files, history
from lzreplay_adapters.temporal.history_json import NOT_PLAIN, parse_plain_events
from temporalio.client import WorkflowHistory

from lzreplay import ReplayHarness, ReplayLogMismatchError, ReplayProofError, ReplaySourceError
from tests.sessions import session_of
from tests.support import lzreplay_json
from tests.temporal.histories import (
    HISTORIES,
    ODD,
    ORDER,
    TEMPORAL,
    TOUR,
    against_history,
    events_of,
    history_report,
    log_digests,
    save,
)

SHIP = HISTORIES / "order-ok-ship.json"


def with_old_spellings(text):
    prefixes = "EVENT_TYPE|TASK_QUEUE_KIND|PARENT_CLOSE_POLICY|WORKFLOW_ID_REUSE_POLICY"
    return re.sub(f'"(?:{prefixes})_(\\w+)"', lambda found: f'"{found[1].title().replace("_", "")}"', text)


def with_snake_case_keys(text):
    return re.sub(r'"([a-z]\w+)":', lambda key: re.sub("[A-Z]", lambda c: f"_{c[0].lower()}", key[0]), text)


SAVED_AS = {
    "bom and crlf": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "sorted on one line": lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    "old enums": lambda text: with_old_spellings(text).encode(),
    "snake case": lambda text: with_snake_case_keys(text).encode(),
    "bare list": lambda text: json.dumps(json.loads(text)["events"]).encode(),
    "http api": lambda text: f'{{"history": {text}, "nextPageToken": null}}'.encode(),
    "numeric ids": lambda text: re.sub(r'("eventId": )"(\d+)"', r"\1\2", text).encode(),
    "newer fields": lambda text: text.replace('"attempt": 1', '"attempt": 1, "later": {"a": 1}').encode(),
    "older tool": lambda text: re.sub(r'"(priority|header)": \{\}', r'"\1": null', text).encode(),
    "sdk export": lambda _: (ODD / "order-ok.sdk-export.json").read_bytes(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_each_way_of_saving_gives_the_same_log(form, tmp_path):
    saved = SAVED_AS[form](ORDER.read_text())
    assert saved != ORDER.read_bytes()
    (tmp_path / "saved.json").write_bytes(saved)
    assert log_digests(tmp_path / "saved.json") == log_digests(ORDER)


def test_history_objects_give_the_same_log():
    one = WorkflowHistory.from_json("order-ok", ORDER.read_text())
    assert log_digests(one) == log_digests([one, one]) == log_digests(ORDER)


@pytest.mark.parametrize(
    ("old", "new"), [('"MzA2Ng=="', '"MzA2Nw=="'), ('"259200s"', '"259201s"'), ("apply_coupon", "x")]
)
def test_an_edited_history_is_another_log(old, new, edited, tmp_path):
    harness = ReplayHarness(edited("workflows").OrderSaga)
    (tmp_path / "edited.json").write_text(ORDER.read_text().replace(old, new))
    with pytest.raises(ReplayLogMismatchError):
        harness.verify(tmp_path / "edited.json", harness.record(ORDER))


@pytest.mark.third_party
def test_the_sdks_own_histories_open(third_party, tmp_path):
    digests = log_digests(third_party / "temporal-sdk")
    assert len(digests) == 9
    assert lzreplay_json("export", third_party / "temporal-sdk", "-o", "out", cwd=tmp_path)[0] == 0
    assert log_digests(tmp_path / "out") == digests


def test_a_plain_subject_can_fold_a_history():
    class Names:
        def __init__(self):
            self.names = []

        def apply(self, event):
            self.names.append(event.name)

    harness = ReplayHarness(Names)
    harness.record(SHIP)
    assert harness.report.events == 11


def test_a_reset_run_is_a_stream_of_its_own():
    assert {"9a7eec51-bddc-4dc9-870f-0c6cdbfd46a8", "01a2ca79-202c-72ff-ae5d-59c0e4ffb194"} < log_digests(
        ODD
    ).keys()


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_two_exports_of_one_run_are_the_longer_one(names, tmp_path):
    save(tmp_path / f"{names[0]}.json", events_of(ORDER)[:25])
    save(tmp_path / "nested" / f"{names[1]}.JSON", events_of(ORDER))
    (tmp_path / "README.md").write_text("Our histories")
    assert log_digests(tmp_path) == log_digests(ORDER)


def test_two_exports_that_disagree_are_an_error(tmp_path):
    save(tmp_path / "a.json", events_of(ORDER))
    (tmp_path / "b.json").write_text(ORDER.read_text().replace('"259200s"', '"1s"'))
    with pytest.raises(ReplaySourceError, match=r"a\.json and .*b\.json have the same run id"):
        log_digests(tmp_path)


def renumbered(events):
    return [{**event, "eventId": number} for number, event in enumerate(events, 1)]


def as_file(events):
    return json.dumps({"events": events}).encode()


EVENTS = events_of(SHIP)
BAD = {
    "not valid JSON": SHIP.read_bytes()[:3000],
    "Expecting value": b"",
    "no list of events": b'{"name": "settings"}',
    "has no events": as_file([]),
    "event 2 stands where event 1 should": as_file(EVENTS[1:]),
    "event 8 stands where event 5 should": as_file(EVENTS[:4] + EVENTS[7:]),
    "it comes first": as_file(renumbered(EVENTS[1:])),
    "cannot follow WorkflowTaskStarted": as_file(renumbered(EVENTS[:3] + EVENTS[4:])),
    "refers to event 8, which is no Workflow": as_file(renumbered([*EVENTS[:7], EVENTS[6], *EVENTS[7:]])),
    "lacks the workflow type, the task queue": SHIP.read_bytes().replace(b'"taskQueue"', b'"queue"'),
    "cut after event 7": as_file(EVENTS[:7]),
    "one page of several": json.dumps({"history": {"events": EVENTS[:5]}, "nextPageToken": "AQ=="}).encode(),
    "event 2 has an unknown type": as_file([EVENTS[0], {**EVENTS[1], "eventType": "Unheard"}]),
    "not a valid Temporal history": as_file([{**EVENTS[0], "eventTime": "yesterday"}]),
    "is compressed": gzip.compress(SHIP.read_bytes()),
    "nested deeper": b"[" * 100_000,
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_named_and_the_others_are_still_checked(cause, edited, tmp_path):
    save(tmp_path / "in" / "good.json", events_of(HISTORIES / "broadcast.json"))
    (tmp_path / "in" / "bad.json").write_bytes(BAD[cause])
    report = history_report(edited("workflows", '"sale"', '"news"').WORKFLOWS, tmp_path / "in")
    [(_, error)] = report.errors
    assert cause in str(error)
    assert "bad.json" in str(error)
    assert [finding.label for finding in report.findings] == ["activity.notify.input"]


def test_an_unknown_workflow_type_is_an_error_for_its_runs_alone():
    code, report = lzreplay_json("prove", "workflows:Broadcast", HISTORIES, cwd=TEMPORAL)
    assert (code, report["findings"], len(report["errors"])) == (2, [], 7)
    assert "the workflow type OrderSaga is not among those given (Broadcast)" in json.dumps(report)


@pytest.mark.parametrize(("name", "cause"), [("nowhere", "nowhere: No such file"), (".", "holds no")])
def test_a_source_with_nothing_in_it_is_an_error(name, cause, edited, tmp_path):
    (tmp_path / "in").mkdir()
    with pytest.raises(ReplaySourceError, match=cause):
        ReplayHarness(edited("workflows").WORKFLOWS).record(tmp_path / "in" / name)


def test_the_limits_are_enforced(monkeypatch):
    monkeypatch.setattr(history, "MAX_EVENTS", 10)
    with pytest.raises(ReplaySourceError, match="longer than the limit of 10 events"):
        log_digests(SHIP)


def test_a_huge_file_is_refused(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(files.MAX_DOCUMENT_BYTES + 1)
    with pytest.raises(ReplaySourceError, match="larger than the limit"):
        files.HistoryFile(tmp_path / "huge.json", "huge.json").read()


@pytest.mark.parametrize("length", [5, 6, 9, 10, 12, 13, 22, 23, 24, 26, 27, 31, 33, 58, 68])
def test_a_history_cut_before_a_task_completes_raises_no_alarm(length, edited, tmp_path):
    assert (
        against_history(edited("workflows").OrderSaga, save(tmp_path / "h.json", events_of(ORDER)[:length]))
        == []
    )


def test_the_retry_of_a_failed_task_is_not_part_of_the_log(tmp_path):
    events = events_of(ODD / "failed-task.json")[:15]
    events[13]["workflowTaskScheduledEventAttributes"]["attempt"] = 2
    assert log_digests(save(tmp_path / "a.json", events)) == log_digests(
        save(tmp_path / "b.json", events[:13])
    )


def test_a_history_too_old_to_hold_its_workflow_id(edited, tmp_path):
    events = events_of(ORDER)
    del events[0]["workflowExecutionStartedEventAttributes"]["workflowId"]
    saga = edited("workflows").OrderSaga
    with pytest.raises(ReplayProofError, match='Add "workflowId" to event 1'):
        against_history(saga, save(tmp_path / "old.json", events))
    assert against_history(saga, WorkflowHistory.from_json("order-ok", {"events": events})) == []
    assert log_digests(tmp_path / "old.json") == log_digests(ORDER)


def test_a_payload_that_is_not_valid_json_is_compared_as_bytes(edited, tmp_path):
    events = events_of(SHIP)
    result = events[-1]["workflowExecutionCompletedEventAttributes"]["result"]["payloads"][0]
    result["data"] = base64.b64encode(b"{oops").decode()
    [finding] = against_history(edited("workflows").Shipment, save(tmp_path / "h.json", events))
    assert "{oops" in finding.expected


def test_a_worker_sees_the_source_as_it_was_opened(tmp_path):
    path = save(tmp_path / "h.json", events_of(ORDER)[:25])
    with session_of(None, path) as session:
        save(path, events_of(ORDER))
        with session.for_workers()() as worker:
            [stream] = worker.source.streams(worker.stream_ids())
            assert len(list(stream.events())) == 25


def places(value, path=()):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        yield (*path, key)
        yield from places(member, (*path, key))


REMOVE = object()
DAMAGE = st.tuples(
    st.sampled_from(list(places(EVENTS))),
    st.sampled_from(
        [
            REMOVE,
            None,
            "",
            "0",
            "3",
            "-1",
            "99",
            2**70,
            1.5,
            True,
            [],
            {},
            [{}],
            "\ud800",
            "AAAA",
            "1s",
            *EVENTS[1:7],
        ]
    ),
)


def damaged(damage):
    events = parent = copy.deepcopy(EVENTS)
    (*steps, last), value = damage
    for step in steps:
        parent = parent[step]
    if value is REMOVE:
        del parent[last]
    else:
        parent[last] = value
    return events


def test_the_quick_reader_gives_what_the_sdks_does():
    for path in (*HISTORIES.iterdir(), *ODD.iterdir(), *TOUR.iterdir()):
        assert parse_plain_events(events_of(path)) == WorkflowHistory.from_json("", path.read_text()).events


@settings(max_examples=600)
@given(DAMAGE)
def test_the_quick_reader_takes_only_what_the_sdks_reads_alike(damage):
    events = damaged(damage)
    try:
        quick = parse_plain_events(events)
    except NOT_PLAIN:
        return
    assert quick == WorkflowHistory.from_json("", {"events": events}).events


def test_a_damaged_history_gives_a_typed_error_or_a_verdict_that_is_right(edited, tmp_path):
    harness = ReplayHarness(edited("workflows").Shipment, values=True)
    fingerprint = harness.record(SHIP)

    @settings(max_examples=100)
    @given(DAMAGE, st.booleans())
    def check(damage, renumber):
        events = damaged(damage)
        whole = renumber and all(isinstance(event, dict) for event in events)
        path = save(tmp_path / "damaged.json", renumbered(events) if whole else events)
        try:
            harness.record(path)
        except ReplayProofError as error:
            assert "nothing happened" not in str(error)
        else:
            if log_digests(path) == log_digests(SHIP):
                assert harness.check(path, fingerprint) == ()

    check()


@settings(max_examples=150)
@given(st.integers(0, SHIP.stat().st_size), st.integers(0, 40), st.binary(max_size=6))
def test_damaged_bytes_give_a_log_or_a_typed_error(tmp_path_factory, at, length, inserted):
    path, data = tmp_path_factory.getbasetemp() / "bytes.json", SHIP.read_bytes()
    path.write_bytes(data[:at] + inserted + data[at + length :])
    try:
        read = files.HistoryFile(path, "bytes.json").read()
    except ReplaySourceError as error:
        assert "bytes.json" in str(error)
    else:
        assert [event.event_id for event in read.events] == list(range(1, 12))


@pytest.mark.parametrize("as_object", [False, True])
def test_a_worker_on_another_machine_gets_the_events_as_they_were_first_read(as_object, tmp_path):
    path = save(tmp_path / "run.json", EVENTS[:5])
    with session_of(None, WorkflowHistory.from_json("", path.read_text()) if as_object else path) as session:
        [run_id], token = (
            session.stream_ids(),
            replace(session.source.worker_token(), copy=tmp_path / "elsewhere"),
        )
        save(path, EVENTS)
        with session.for_workers()(token=token) as far_away:
            assert [event.seq for event in far_away.events_of(run_id)] == [1, 2, 3, 4, 5]


def test_a_glob_or_several_files_are_one_source():
    both = log_digests([SHIP, ORDER])
    assert both == log_digests(SHIP) | log_digests(ORDER) == log_digests(HISTORIES / "order-ok*.json")


def test_a_history_whose_payloads_were_exported_empty_is_not_blamed_on_the_workflow(edited, tmp_path):
    events = copy.deepcopy(EVENTS)
    events[4]["activityTaskScheduledEventAttributes"]["input"] = {"payloads": [{"metadata": {}, "data": ""}]}
    report = history_report(edited("workflows").Shipment, save(tmp_path / "empty.json", events))
    assert (report.findings, "with its payloads encoded" in str(report.errors)) == ([], True)
