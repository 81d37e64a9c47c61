import json
import traceback
from dataclasses import replace

import pytest

from lzreplay import Check, Export, ReplayEvent, ReplayProofError, ReplayUsageError, run
from lzreplay._check.registry import installed
from lzreplay.adapter import Source
from lzreplay.testing import check_source
from tests.leaks import bytes_in, logs_of, written
from tests.support import lzreplay_json


def log_of(path, *streams):
    records = [
        {"stream": stream, "seq": seq, "name": "paid", "payload": {"card": f"secret-{seq}", "times": 0}}
        for stream in streams
        for seq in (1, 2)
    ]
    path.write_text("\n".join(map(json.dumps, records)))
    return Check(None, path, options={"stream_field": "stream"}, scrub=scrub)


def scrub(payload):
    payload.update(card="", times=payload["times"] + 1)
    return payload


def test_the_key_of_the_config(tmp_path):
    (tmp_path / "privacy.py").write_text("def scrub(payload):\n    return 'nobody'\n")
    (tmp_path / "signups.jsonl").write_text('{"seq": 1, "name": "joined", "payload": "ada@mail.test"}')
    config = '[checks.signups]\nsubject = "builtins:dict"\nsource = "signups.jsonl"\nscrub = "privacy:scrub"'
    (tmp_path / "lzreplay.toml").write_text(config)
    assert lzreplay_json("export", "signups", "-o", "again.jsonl", cwd=tmp_path)[0] == 0
    assert b"nobody" in bytes_in(tmp_path / "again.jsonl")
    assert b"ada@" not in bytes_in(tmp_path / "again.jsonl")


@pytest.mark.parametrize("name", ["out.jsonl", "out.json", "out.msgpack.gz"])
def test_adding_scrubs_each_payload_once_and_keeps_what_the_source_has_lost(name, tmp_path):
    out = tmp_path / name
    written(log_of(tmp_path / "in.jsonl", "a", "b"), out, {"a": None, "b": [1]}, add=True)
    _, check = written(log_of(tmp_path / "in.jsonl", "b", "c"), out, add=True)
    payloads = {id: [one.payload for one in log] for id, log in logs_of(check).items()}
    assert payloads == dict.fromkeys("abc", [{"card": "", "times": 1}] * 2)
    assert b"secret" not in bytes_in(out)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"scrub": lambda one: one if "1" in one["card"] else None}, "seq 2 of stream a: .* returned None"),
        ({"scrub": lambda one: int(one["card"])}, r"seq 1 of stream a: .* ValueError \(.*\.py:\d+\)"),
        ({"scrub": "os:sep"}, "takes a function"),
        ({"encrypt_with": "PATH"}, "cannot be encrypted"),
    ],
)
def test_a_mistake_writes_nothing_and_quotes_no_data(wrong, cause, tmp_path):
    check = replace(log_of(tmp_path / "in.jsonl", "a"), **wrong)
    with pytest.raises(ReplayUsageError, match=cause) as caught:
        written(check, tmp_path / "out.jsonl")
    assert "secret" not in "".join(traceback.format_exception(caught.value, limit=0))
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


def test_neither_a_log_in_memory_nor_a_file_that_is_no_export_is_changed(tmp_path):
    log = [ReplayEvent(1, "paid", {"card": "secret", "times": 0})]
    assert run(Check(None, log, scrub=scrub), Export(tmp_path / "out.jsonl")).passed
    assert log[0].payload["card"] == "secret"
    theirs = log_of(tmp_path / "theirs.jsonl", "a")
    with pytest.raises(ReplayProofError, match="cannot add to"):
        written(Check(None, log), tmp_path / "theirs.jsonl", add=True)
    assert list(logs_of(theirs)) == ["a"]


class OwnForm(Source):
    """Reads and writes a file that maps each stream to its payloads."""

    suffixes, export_suffix, format = (".own",), ".own", "own"

    def __init__(self, request):
        super().__init__(request)
        with open(request.source) as file:
            self.text = file.read()

    def stream_ids(self):
        return list(json.loads(self.text))

    def events(self, stream_id):
        return [ReplayEvent(seq, "paid", one) for seq, one in enumerate(json.loads(self.text)[stream_id])]

    def write(self, destination, streams, overwrite):
        if destination.exists() and not overwrite:
            raise ReplayUsageError("it exists")
        destination.write_text(json.dumps(streams))


class OnlyExports(OwnForm):
    def export(self, destination, keep, *, overwrite):
        self.write(destination, {id: json.loads(self.text)[id] for id in keep}, overwrite)


class Rewrites(OwnForm):
    forgets = None

    def rewrite(self, destination, keep, rewriting, *, overwrite):
        def scrubbed(payload, id):
            result = payload if self.forgets == "calling" else rewriting.scrubbed(payload, id, "an event")
            return payload if self.forgets == "storing" else result

        streams = json.loads(destination.read_text()) if rewriting.adds and self.forgets != "adding" else {}
        streams |= {id: [scrubbed(one, id) for one in json.loads(self.text)[id]] for id in keep}
        self.write(destination, streams, overwrite)


@pytest.fixture
def own(tmp_path):
    (tmp_path / "in.own").write_text(json.dumps({id: [{"card": "secret", "times": 0}] * 2 for id in "ab"}))
    return tmp_path / "in.own"


def test_a_source_that_cannot_scrub_refuses(own, tmp_path, monkeypatch):
    monkeypatch.setitem(installed().adapters, "own", OnlyExports)
    check_source(own)
    with pytest.raises(ReplayUsageError, match="cannot scrub"):
        written(Check(None, own, scrub=scrub), tmp_path / "out.own")
    assert not (tmp_path / "out.own").exists()


@pytest.mark.parametrize(
    ("forgets", "promise"), [("calling", "writes nothing"), ("storing", "returned"), ("adding", "adding")]
)
def test_check_source_catches_a_forgotten_duty(forgets, promise, own, monkeypatch):
    monkeypatch.setitem(installed().adapters, "own", Rewrites)
    check_source(own)
    monkeypatch.setattr(Rewrites, "forgets", forgets)
    with pytest.raises(AssertionError, match=promise):
        check_source(own)
