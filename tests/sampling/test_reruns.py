"""Taking a sample again leaves no private data behind, and changes nothing that is there."""

import json
import shlex
import sqlite3
import uuid
from contextlib import closing
from dataclasses import replace

import pytest

from lzreplay import Check, Export, Record, Sample, Verify, run
from tests.leaks import bytes_in, logs_of
from tests.sampling.test_logs import read, write
from tests.sampling.test_stores import Dog, Kennel
from tests.shop import sqlite_env

PRIVACY = """
from {0}_fields import FIELDS as PRIVATE

def scrub(payload):
    return blank(payload)

def blank(payload):
    return payload | dict.fromkeys(PRIVATE, "")

def unrelated():
    return 1
"""


class Members:
    email = None

    def apply(self, event):
        self.email = event.payload["email"].partition("@")[2][0]


def fake(payload):
    return payload | {"email": f"{uuid.uuid4()}@example.org"}


def members(*ids, names=("joined",)):
    return {id: [(name, {"email": f"secret-{id}@mail.test"}) for name in names] for id in ids}


@pytest.fixture
def check(tmp_path):
    return Check(f"{__name__}:Members", str(write(tmp_path / "all.jsonl", members("u1", "u2", "u3"))))


def refusal(check, action):
    [(_, error)] = run(check, action).errors
    return str(error)


def test_a_sample_is_not_taken_for_scrubbed_unless_it_was(check, tmp_path):
    output, scrubbing = tmp_path / "s.jsonl", replace(check, scrub=f"{__name__}:fake")
    run(check, Sample(output))
    raw = output.read_bytes()
    assert f"-o {output} --force --scrub {scrubbing.scrub}" in refusal(scrubbing, Sample(output))
    assert run(scrubbing, Sample(output, overwrite=True)).passed
    assert b"secret" not in output.read_bytes()
    assert run(scrubbing, Sample(output)).summary.startswith("nothing was added")
    output.write_bytes(raw)
    assert "not known to have been written with --scrub" in refusal(scrubbing, Sample(output))


def test_a_change_to_what_the_function_uses_is_noticed_and_no_other(check, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    name, action = f"privacy_{uuid.uuid4().hex}", Sample(tmp_path / "s.jsonl")
    (module := tmp_path / f"{name}.py").write_text(text := PRIVACY.format(name))
    (fields := tmp_path / f"{name}_fields.py").write_text("FIELDS = ['name']")
    check = replace(check, scrub=f"{name}:scrub")
    assert run(check, action).passed
    module.write_text(text.replace("return 1", "return 2  # Why not"))
    assert run(check, action).passed
    for file, edited in [(module, text.replace('""', '"?"')), (fields, "FIELDS = ['name']\nFIELDS.pop()")]:
        before = file.read_text()
        file.write_text(edited)
        assert "before the function was changed" in refusal(check, action)
        file.write_text(before)


@pytest.mark.parametrize("in_source", [("u1", "u2", "u3"), ("u1", "u3")])
def test_an_excluded_stream_leaves_the_sample(in_source, check, tmp_path):
    run(check, action := Sample(tmp_path / "s.jsonl"))
    recording = replace(check, source=action.output, fingerprint=tmp_path / "s.lzfp")
    run(recording, Record())
    write(tmp_path / "all.jsonl", members(*in_source))
    report = run(replace(check, exclude_streams=("u2",)), action)
    assert (report.notes["removed"], report.streams, "matched_nothing" in report.notes) == ({"u2"}, 2, False)
    assert read(action.output) == members("u1", "u3")
    assert report.next_steps["To fingerprint it"].endswith("--extend --allow-deleted")
    assert run(replace(recording, allow_deleted=True), Record(extend=True)).passed
    assert run(recording, Verify()).passed


def test_a_stream_that_grows_keeps_its_scrubbed_events(check, tmp_path):
    run(check := replace(check, scrub=fake), action := Sample(tmp_path / "s.jsonl"))
    before = read(action.output)["u1"]
    write(tmp_path / "all.jsonl", members("u2", "u3") | members("u1", names=("joined", "moved")))
    assert run(check, action).details["added"]["events"] == 1
    assert read(action.output)["u1"][:-1] == before


def test_a_store_keeps_its_bytes_loses_what_is_excluded_and_holds_to_its_key(tmp_path, monkeypatch):
    monkeypatch.setenv("CI_KEY", key := "a" * 43 + "=")
    check = Check(f"{Kennel.__module__}:Kennel", str(tmp_path / "kennel.db"), encrypt_with="CI_KEY")
    action = Sample(tmp_path / "s.db")

    def states():
        with closing(sqlite3.connect(action.output)) as sample:
            return set(sample.execute("SELECT originator_id, state FROM stored_events"))

    with closing(Kennel(sqlite_env(tmp_path / "kennel.db"))) as kennel:
        stays, leaves = Dog(), Dog()
        leaves.walk()
        kennel.save(stays, leaves)
        run(replace(check, encrypt_with=None), action)
        assert "--encrypt-with CI_KEY" in refusal(check, action)
        [command] = run(check, replace(action, overwrite=True)).next_steps.values()
        assert shlex.split(command)[:3] == ["CIPHER_KEY=$CI_KEY", "lzreplay", "record"]
        before = {one for one in states() if one[0] == stays.id.hex}
        stays.walk()
        stays.walk()
        kennel.save(stays)
    assert run(replace(check, exclude_streams=(str(leaves.id),)), action).events == 3
    assert len(before) == 1
    assert before < states()
    assert leaves.id.hex.encode() not in bytes_in(action.output)
    assert key.encode() not in bytes_in(tmp_path)
    monkeypatch.setenv("CI_KEY", "b" * 43 + "=")
    assert "another key" in refusal(check, action)


def test_streams_that_scrubbing_breaks_are_left_out_and_blamed_on_it(check, tmp_path):
    action = Sample(tmp_path / "s.jsonl")
    assert "--scrub makes the replay fail" in refusal(replace(check, scrub=lambda _: {}), action)
    assert not action.output.exists()
    report = run(replace(check, scrub=lambda one: {} if "u2" in one["email"] else one), action)
    [broken] = report.notes["broken_by_scrubbing"]
    assert ("raises KeyError" in broken, "faults" in report.notes) == (True, False)
    assert read(action.output).keys() == {"u1", "u3"}


def test_a_copy_of_a_scrubbed_text_is_named_wherever_it_stands(tmp_path):
    streams = {
        "a": [("sent", {"note": "To ada@mail.test!"}), ("sent", {"plain": "Annual plan"})],
        "b": [("joined", {"email": "ada@mail.test", "backup": ["ada@mail.test"]})],
        "user-Ann": [("joined", {"email": "Ann"}), ("renamed", {"email": "x"})],
    }

    def scrub(payload):
        return payload | {"email": "nobody"} if "email" in payload else payload

    report = run(Check(None, write(tmp_path / "all.jsonl", streams), scrub=scrub), Export(tmp_path / "out"))
    assert report.notes["copies_left"] == {"sent.note", "joined.backup", "1 stream id"}
    assert "ada" not in json.dumps(report.to_json())


@pytest.mark.parametrize(
    ("source", "inside", "outside"),
    [
        ("logs", "logs/deep/new.jsonl", "logs/.hidden.jsonl"),
        ("logs/*.jsonl", "link/new.jsonl", "logs/new.msgpack"),
        ("{none.jsonl,**/a*.jsonl}", "logs/deep/also.jsonl", "logs/deep/new.jsonl"),
    ],
)
def test_no_output_becomes_a_part_of_the_source(source, inside, outside, check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs" / "deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to("logs")
    (tmp_path / "all.jsonl").rename("logs/a.jsonl")
    write(tmp_path / "none.jsonl", members("u4"))
    check, path = replace(check, source=source), tmp_path / inside
    for action in (Sample(path), Export(path), Record()):
        assert "a part of the source" in refusal(replace(check, fingerprint=path), action)
    assert run(check, Export(tmp_path / outside)).passed
    beside = replace(check, fingerprint=tmp_path / "logs" / "logs.lzfp")
    assert [run(beside, Record(overwrite=True)).outcome for _ in range(2)] == ["recorded"] * 2
    assert "u1" in logs_of(check)


def test_a_table_is_sampled_and_added_to(tmp_path):
    check = Check(
        Members, tmp_path / "app.db", options={"table": "log", "stream_field": "member"}, scrub=fake
    )
    with closing(sqlite3.connect(check.source, isolation_level=None)) as database:
        database.execute("CREATE TABLE log (id INTEGER PRIMARY KEY, member, name, payload)")
        for names, summary in [(["joined"] * 40, "wrote "), (["left"], "added 1 event")]:
            rows = [(f"{name}{n}", name, json.dumps({"email": "secret@m"})) for n, name in enumerate(names)]
            database.executemany("INSERT INTO log VALUES (NULL, ?, ?, ?)", rows)
            report = run(check, Sample(tmp_path / "s.jsonl"))
            assert report.summary.startswith(summary)
    assert report.streams < 10
    assert run(replace(check, source=tmp_path / "s.jsonl"), Record()).events == report.events
