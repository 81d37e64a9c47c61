"""What the engine adds to a reader that only yields records."""

from types import MappingProxyType

import pytest

from lzreplay import ReplayEvent, ReplayHarness, ReplayLog, ReplaySourceError, ReplayUsageError
from lzreplay._base.atomic import refuse_to_replace_inputs
from lzreplay._base.locations import as_seen_from, database_kind, sqlite_path
from lzreplay._check.registry import installed
from lzreplay.adapter import Option, RecordReader, Request, Source
from tests.files.logs import Tally, export, opened, read_streams, refusal, streams_of, write

URL = "queue://me:hunter2@localhost"
ENTRIES = {
    "a": [("1700000000000-9", "opened", '{"n": 1}'), ("1700000000000-10", "paid", "2")],
    "b": [("1701011200000-10", "opened", "[]")],
    "broken": [("1-1", "opened", "1"), ("1-2", "", "2")],
}
EVENTS = {
    "a": [(1700000000000_000009, "opened", {"n": 1}), (1700000000000_000010, "paid", 2)],
    "b": [(1701011200000_000010, "opened", [])],
}


class Queue(RecordReader):
    schemes = ("queue",)
    options = (Option("key", "A key to read.", shape="many"),)
    field_defaults = MappingProxyType({"seq_field": "id", "stream_field": "key", "name_field": "type"})
    holds_text = True

    def records(self, location, options):
        for key in options["key"]:
            if key not in ENTRIES:
                raise ConnectionError(f"{location} went away")
            for id, name, payload in ENTRIES[key]:
                yield MappingProxyType({"key": key, "id": id, "type": name, "payload": payload})


@pytest.fixture(autouse=True)
def queue(monkeypatch):
    monkeypatch.setitem(installed().adapters, "queue", Queue)


def test_the_field_options_are_laid_over_the_readers_defaults():
    assert read_streams(URL, key=["a", "b"]) == EVENTS
    assert read_streams(URL, key="b", name_field="key", payload_format="text")["b"][0][1:] == ("b", "[]")


def test_workers_see_what_the_first_reading_saw(monkeypatch):
    with opened(URL, key=["a", "b"]) as session:
        monkeypatch.delitem(ENTRIES, "a")
        with session.for_workers()() as worker:
            assert streams_of(worker.source) == EVENTS


def test_an_export_stands_in_for_the_source_under_the_same_options(tmp_path):
    fingerprint = ReplayHarness(Tally, key=["a", "b"]).record(URL)
    exported = export(URL, tmp_path / "out.jsonl", key=["a", "b"])
    assert read_streams(exported) == read_streams(exported, key="a") == EVENTS
    ReplayHarness(Tally).verify(exported, fingerprint)


def test_a_failure_is_placed_and_has_no_password():
    assert refusal(URL, key="broken").startswith("queue://me:***@localhost, record 2: the name")
    message = refusal(URL, key=["a", "gone"])
    assert message.startswith("cannot read queue://me:***@localhost: ConnectionError")
    assert "hunter2" not in message


def test_a_reader_is_closed_when_a_record_is_refused():
    class Closing(Queue):
        closed = False

        def records(self, location, options):
            try:
                yield from [{}, {}]
            finally:
                Closing.closed = True

    with pytest.raises(ReplaySourceError):
        Closing.open(Request(None, URL, {}))
    assert Closing.closed


@pytest.mark.parametrize(
    "source", ["a b.db", "sqlite://a b.db", "sqlite:///a%20b.db", "SQLite+pysqlite:///a b.db?mode=ro"]
)
def test_every_reader_of_a_url_finds_the_same_file(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "a b.db").touch()
    assert sqlite_path(source) == file.name
    assert sqlite_path(as_seen_from(str(tmp_path), source)) == str(file)
    with pytest.raises(ReplayUsageError, match="is an input"):
        refuse_to_replace_inputs(file, source)


def test_a_server_has_no_file():
    assert (database_kind("postgres+asyncpg:///shop"), sqlite_path("postgres:///shop")) == (
        "postgresql",
        None,
    )


def test_a_source_of_plain_events_exports_with_no_code_of_its_own(tmp_path):
    log = ReplayLog.from_records([("a", b"1"), ("b", 2), ("c", None)])
    out = export(log, tmp_path / "out.jsonl", {"log": [0, 2]})
    assert read_streams(out) == {"log": [(0, "a", b"1"), (2, "c", None)]}


class Shelf(RecordReader):
    suffixes = (".shelf",)
    options = (*Queue.options[:1], Option("token", "A secret.", kind="connection"))

    def records(self, location, options):
        if "token" in options:
            raise PermissionError(f"token {options['token']} refused")
        yield {"name": "shelved"}


def test_an_option_claims_only_an_export(tmp_path, monkeypatch):
    packed = export(URL, tmp_path / "out.msgpack.gz", key="a")
    assert read_streams(packed, key="a") == {"a": EVENTS["a"]}
    assert "--key does not apply" in refusal(write(tmp_path, [{"name": "a"}]), key="a")
    monkeypatch.setitem(installed().adapters, "shelf", Shelf)
    assert read_streams(write(tmp_path, "", "x.shelf"), key="a") == {"log": [(0, "shelved", None)]}


def test_a_connection_option_is_in_no_error(monkeypatch):
    monkeypatch.setitem(installed().adapters, "shelf", Shelf)
    assert refusal("x.shelf", token="hunter2").endswith("token *** refused")


def going_away():
    yield ReplayEvent(1, "a", None)
    raise ConnectionResetError("the store went away")


@pytest.mark.parametrize(
    ("events", "cause"),
    [(going_away, "the store went away"), (lambda: 1 / 0, "ZeroDivision"), (lambda: [{}], "gave a dict")],
)
def test_a_fault_in_a_sources_events_is_the_streams(monkeypatch, events, cause):
    class Store(Source):
        schemes = ("store",)

        def stream_ids(self):
            return ["a"]

        def events(self, stream_id):
            return events()

    monkeypatch.setitem(installed().adapters, "store", Store)
    with pytest.raises(ReplaySourceError, match=cause):
        ReplayHarness(Tally).record("store://")
