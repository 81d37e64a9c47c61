"""What is scrubbed from one run is gone from every other, and stays gone when a sample is added to."""

import base64
import json
import uuid
from dataclasses import replace

import pytest

from lzreplay import Check, Sample, run
from tests.leaks import bytes_in, written
from tests.temporal.histories import HISTORIES, ODD, ORDER, against_history, events_of, save
from tests.temporal.test_scrubbing import Reversed

NAME = 'Zoë "secret" O\'B'
STARTED = "workflowExecutionStartedEventAttributes"


def payload(data, encoding="json/plain"):
    def spelt(value):
        return base64.b64encode(value).decode()

    return {"metadata": {"encoding": spelt(encoding.encode())}, "data": spelt(data)}


def run_of(folder, number, workflow_id, given, **more):
    [start, *_] = events_of(ORDER)
    run_id = str(uuid.UUID(int=number))
    start[STARTED] |= {"originalExecutionRunId": run_id, "firstExecutionRunId": run_id}
    start[STARTED] |= {"workflowId": workflow_id, "input": {"payloads": [given]}, **more}
    save(folder / f"{number}.json", [start, events_of(ORDER)[1]])
    return run_id


def scrub(value):
    return dict.fromkeys(value, "nobody") if isinstance(value, dict) else value


def test_copies_in_other_runs_ids_file_names_and_bytes_are_replaced_or_their_runs_dropped(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    person = {"email": "secret@mail.test", "name": NAME, "nick": "Bobo"}
    run_of(source, 9, "parent", payload(json.dumps(person).encode()))
    of_parent = {"parentWorkflowExecution": {"workflowId": "parent"}}
    child = run_of(source, 1, "kid-secret@mail.test", payload(b'"Hi Bobo"'), **of_parent)
    text = run_of(source, 2, "text", payload(repr([NAME, "xsecret@mail.test"]).encode(), "binary/plain"))
    binary = run_of(source, 3, "binary", payload(b"\x00\x10secret@mail.test", "binary/plain"))
    notes, _ = written(Check(None, source, scrub=scrub), out, dict.fromkeys([child, text, binary]))
    assert [one for one in (b"secret", b"Bobo") if one in bytes_in(out)] == []
    assert sorted(file.name.partition("_")[0] for file in out.iterdir()) == ["kid-nobody", "text"]
    assert notes["dropped"] == {f"run {binary} (event 1 has a copy of a scrubbed text within binary data)"}

    queued = run_of(source, 4, "queued", payload(b"1"), taskQueue={"name": "for-secret@mail.test"})
    notes, _ = written(Check(None, source, scrub=scrub), tmp_path / "named", {queued: None})
    assert notes["copies_left"] == {"workflow_execution_started.task_queue"}


def test_a_run_that_grows_keeps_its_events_and_passes_on_the_same_replacement(edited, tmp_path):
    def fake(value):
        is_order = isinstance(value, dict) and "customer" in value
        return value | {"customer": uuid.uuid4().hex} if is_order else value

    out, early = tmp_path / "out", save(tmp_path / "early.json", events_of(ORDER)[:2])
    written(Check(None, early, scrub=fake), out, add=True)
    [file] = out.iterdir()
    before = events_of(file)
    written(Check(None, ORDER, scrub=fake), out, add=True)
    assert events_of(file)[:2] == before
    assert len(events_of(file)) == len(events_of(ORDER))
    assert not against_history(edited("workflows"), out)


def test_a_run_leaves_a_sample_when_it_is_excluded_or_the_sample_is_made_anew(edited, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    for path in (ORDER, HISTORIES / "order-failed.json"):
        save(source / path.name, events_of(path))
    check = Check(edited("workflows").WORKFLOWS, str(source))
    without = replace(check, exclude_streams=(events_of(ORDER)[0][STARTED]["originalExecutionRunId"],))
    for overwrite in (False, True):
        assert run(check, Sample(out)).streams == 2
        assert run(without, Sample(out, overwrite)).streams == len(list(out.iterdir())) == 1
    for pattern, output in [
        (source, source / "s"),
        (source / "*.json", source),
        (source / ORDER.name, source),
    ]:
        report = run(replace(check, source=str(pattern)), Sample(output, overwrite=True))
        assert "a part of the source" in str(report.errors)


def test_the_sources_codec_is_never_asked_to_encode(tmp_path):
    class ClaimCheck(Reversed):
        async def encode(self, payloads):
            raise AssertionError("this would write to the store")

    failure = {"message": "Encoded failure", "encodedAttributes": payload(b"a claim", "claim")}
    run_of(tmp_path / "in", 1, "again", payload(b"a claim", "claim"), continuedFailure=failure)
    notes, _ = written(
        Check(None, tmp_path / "in", options={"codec": ClaimCheck}), tmp_path / "s", as_sample=True
    )
    assert notes.keys() == {"stack_traces_left"}


@pytest.mark.usefixtures("cases_on_path")
def test_the_command_to_record_names_the_samples_codec(tmp_path):
    other = f"{Reversed.__module__}:Reversed"
    options = {"codec": "codec:NonceCodec"}
    check = Check("workflows", str(ODD / "order-codec.json"), options=options, encrypt_with=other)
    [command] = run(check, Sample(tmp_path / "out")).next_steps.values()
    assert command.endswith(f"--codec {other}")
