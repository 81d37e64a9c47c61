"""Keys, compressors, damaged rows, and what the log digest covers."""

import json
import sqlite3
import traceback
import zlib
from contextlib import suppress
from dataclasses import replace

import pytest
from eventsourcing.persistence import Mapper
from eventsourcing.utils import get_topic
from hypothesis import given, settings
from hypothesis import strategies as st

from lzreplay import ReplayHarness, ReplayLogMismatchError, ReplayProofError, ReplaySourceError
from tests.aggregates.house import House, project_door, project_lamp, write_house
from tests.aggregates.models import KEY, OTHER_KEY, ZLIB, Meters, id_of, write_meters
from tests.aggregates.stores import LIBRARY, run_sql
from tests.sessions import session_of
from tests.shop import sqlite_env

GAS_3 = f"WHERE originator_id = '{id_of('gas').hex}' AND originator_version = 3"


def with_settings(application, env):
    return type(application.name, (application,), {"env": {**application.env, **env}})


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A store with no cipher or compressor, and its fingerprint."""
    path = tmp_path_factory.mktemp("plain") / "plain.db"
    write_meters(sqlite_env(path))
    return path, ReplayHarness(Meters).record(path)


@pytest.mark.parametrize("env", [{}, KEY, OTHER_KEY | ZLIB, {"COMPRESSOR_TOPIC": "bz2"}])
def test_the_same_events_give_the_same_digests_however_they_are_stored(store, plain, env):
    write_meters(store.env | env, ("water", "gas"))
    gas = str(id_of("gas"))
    assert ReplayHarness(with_settings(Meters, env)).record(store.source).stream(gas) == plain[1].stream(gas)
    ReplayHarness(with_settings(Meters, env)).verify(store.source, plain[1])


@pytest.mark.parametrize(
    ("written", "read", "cause"),
    [
        (KEY, OTHER_KEY, "cannot be decrypted.*CIPHER_KEY"),
        (KEY, {}, "is encrypted.*CIPHER_KEY"),
        ({}, KEY, "cannot be decrypted"),
        (ZLIB, {}, "compressed.*COMPRESSOR_TOPIC"),
        (KEY | ZLIB, ZLIB, "cannot be decompressed.*CIPHER_KEY"),
        (KEY | ZLIB, KEY, "compressed.*COMPRESSOR_TOPIC"),
    ],
)
def test_a_wrong_or_missing_key_is_an_error(sqlite, plain, written, read, cause):
    write_meters(sqlite.env | written)
    with pytest.raises(ReplaySourceError, match=cause):
        ReplayHarness(with_settings(Meters, read)).verify(sqlite.source, plain[1])


def test_a_missing_key_is_an_error_under_a_mapper_of_the_users_own(sqlite):
    write_house(sqlite.env | KEY)
    projectors = [project_lamp, project_door]
    fingerprint = ReplayHarness(with_settings(House, KEY), projector=projectors).record(sqlite.source)
    with pytest.raises(ReplaySourceError, match="CIPHER_KEY"):
        ReplayHarness(House, projector=projectors).verify(sqlite.source, fingerprint)


def test_one_stream_under_another_key_is_named(sqlite, plain):
    write_meters(sqlite.env | KEY, ["gas"])
    write_meters(sqlite.env | OTHER_KEY, ["water"])
    harness = ReplayHarness(with_settings(Meters, KEY))
    with pytest.raises(ReplaySourceError, match="cannot be decrypted"):
        harness.verify(sqlite.source, plain[1])
    assert [stream for stream, _ in harness.report.errors if stream] == [str(id_of("water"))]


@pytest.mark.parametrize(
    "edit",
    [
        f"UPDATE stored_events SET state = replace(state, '\"units\":2', '\"units\":9') {GAS_3}",
        f"UPDATE stored_events SET topic = 'other' || topic {GAS_3}",
        f"UPDATE stored_events SET originator_version = 9 {GAS_3}",
        f"DELETE FROM stored_events {GAS_3}",
    ],
)
def test_a_rewritten_or_deleted_event_is_a_mismatch(sqlite, plain, edit):
    write_meters(sqlite.env)
    run_sql(sqlite.source, edit)
    with pytest.raises(ReplayLogMismatchError):
        ReplayHarness(Meters).verify(sqlite.source, plain[1], allow_appended=True)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (f"UPDATE stored_events SET state = substr(state, 1, 20) {GAS_3}", "version 3 .* is damaged"),
        (f"UPDATE stored_events SET state = NULL {GAS_3}", "has no state"),
        (f"UPDATE stored_events SET topic = NULL {GAS_3}", "lacks a topic"),
        (f"UPDATE stored_events SET originator_id = NULL {GAS_3}", "originator_id is not text"),
        (f"UPDATE stored_events SET originator_id = '{id_of('gas')}' {GAS_3}", "with dashes and without"),
        ("DELETE FROM stored_events WHERE originator_version = 1", "before version 2 are not in the store"),
        ("ALTER TABLE stored_events RENAME TO old_events", "It has old_events.*--events-table"),
    ],
)
def test_a_damaged_store_is_not_blamed_on_the_code(sqlite, edit, cause):
    write_meters(sqlite.env)
    run_sql(sqlite.source, edit)
    with pytest.raises(ReplaySourceError, match=cause):
        ReplayHarness(Meters).record(sqlite.source)


def test_state_saved_with_its_keys_in_another_order_is_not_blamed_on_the_code(sqlite, plain):
    write_meters(sqlite.env)
    [(state,)] = run_sql(sqlite.source, f"SELECT state FROM stored_events {GAS_3}")
    reordered = json.dumps(dict(reversed(json.loads(state).items())), separators=(",", ":"))
    run_sql(sqlite.source, f"UPDATE stored_events SET state = ? {GAS_3}", reordered.encode())
    with pytest.raises(ReplayLogMismatchError):
        ReplayHarness(Meters).verify(sqlite.source, plain[1])


def test_an_error_does_not_quote_the_row(sqlite):
    write_meters(sqlite.env)
    run_sql(sqlite.source, f"UPDATE stored_events SET state = CAST(? AS TEXT) {GAS_3}", b"private \xff")
    with pytest.raises(ReplaySourceError, match="UTF-8") as raised:
        ReplayHarness(Meters).record(sqlite.source)
    assert "private" not in "".join(traceback.format_exception(raised.value))


class ScramblingMapper(Mapper):
    def to_stored_event(self, event):
        stored = super().to_stored_event(event)
        return replace(stored, state=stored.state[::-1])

    def to_domain_event(self, stored):
        return super().to_domain_event(replace(stored, state=stored.state[::-1]))


@pytest.mark.parametrize(
    ("env", "encrypted"),
    [
        ({}, False),
        (ZLIB, False),
        (KEY, True),
        pytest.param(
            {"MAPPER_TOPIC": get_topic(ScramblingMapper)},
            True,
            marks=pytest.mark.skipif(LIBRARY < (9, 4), reason="9.3 ignores MAPPER_TOPIC"),
        ),
    ],
)
def test_a_source_knows_whether_it_is_encrypted(sqlite, env, encrypted):
    write_meters(sqlite.env | env)
    with session_of(with_settings(Meters, env), sqlite.source) as session:
        assert session.source.encrypted == encrypted


def test_an_event_that_decompresses_past_the_limit_is_refused(sqlite, monkeypatch):
    monkeypatch.setattr("lzreplay_adapters.aggregates.codec.MAX_DECOMPRESSED_BYTES", 2**20)
    write_meters(sqlite.env | ZLIB)
    state = zlib.compress(json.dumps({"units": "0" * 2**20}).encode())
    run_sql(sqlite.source, f"UPDATE stored_events SET state = ? {GAS_3}", state)
    with pytest.raises(ReplaySourceError, match="past the limit of 1 MiB"):
        ReplayHarness(with_settings(Meters, ZLIB)).record(sqlite.source)


def test_streams_longer_than_a_page_are_read_whole(store, plain, monkeypatch):
    write_meters(store.env)
    for rows in (1, 2, 5, 10):
        monkeypatch.setattr("lzreplay_adapters.aggregates.stores.PAGE_ROWS", rows)
        ReplayHarness(Meters).verify(store.source, plain[1])


@settings(max_examples=150)
@given(
    st.sampled_from(["originator_id", "originator_version", "topic", "state"]),
    st.none() | st.integers(-9, 2**63 - 1) | st.floats() | st.text() | st.binary(),
)
def test_no_value_in_a_column_gives_a_traceback_or_a_pass(plain, column, value):
    copy = plain[0].with_name("edited.db")
    copy.write_bytes(plain[0].read_bytes())
    with suppress(sqlite3.IntegrityError):
        run_sql(copy, f"UPDATE stored_events SET {column} = ? {GAS_3}", value)
    if events_in(copy) != events_in(plain[0]):
        with pytest.raises(ReplayProofError):
            ReplayHarness(Meters).verify(copy, plain[1])


@settings(max_examples=200)
@given(st.data())
def test_a_file_with_damaged_bytes_gives_a_typed_error_or_the_right_answer(plain, data):
    stored = bytearray(plain[0].read_bytes())
    place = data.draw(st.sampled_from([index for index, byte in enumerate(stored) if byte]))
    stored[place] ^= data.draw(st.integers(1, 255))
    copy = plain[0].with_name("damaged.db")
    copy.write_bytes(stored[: data.draw(st.sampled_from([None, None, None, place]))])
    with suppress(ReplayProofError):
        ReplayHarness(Meters).verify(copy, plain[1])
        assert ReplayHarness(Meters).record(copy) == plain[1]


def events_in(path):
    return run_sql(path, "SELECT * FROM stored_events")
