import json
import sqlite3
import zlib
from contextlib import closing
from dataclasses import dataclass, replace
from uuid import UUID

import pytest
from eventsourcing.application import Application
from eventsourcing.cipher import AESCipher
from eventsourcing.domain import Aggregate, event
from eventsourcing.persistence import Transcoding
from eventsourcing.utils import Environment

from lzreplay import Check, Export, Record, ReplayHarness, ReplayUsageError, Verify, run
from tests.aggregates import house
from tests.aggregates.models import KEY, OTHER_KEY, ZLIB, Meters, Totals, id_of, write_meters
from tests.aggregates.stores import run_sql
from tests.followers import billing
from tests.followers.conftest import stores as stores
from tests.leaks import bytes_in, logs_of, written
from tests.shop import sqlite_env


@dataclass(frozen=True)
class Home:
    street: str


class HomeAsText(Transcoding):
    type, name = Home, "home"
    encode, decode = staticmethod(lambda home: home.street), Home


class Member(Aggregate):
    class Joined(Aggregate.Created):
        email: str
        home: Home

    def __init__(self, email, home):
        self.email, self.home, self.visits = email, home, 0

    @event("Visited")
    def visit(self):
        self.visits += 1

    @event("Greeted")
    def greet(self):
        self.greeting = f"Hello {self.email}".upper()


class Members(Application):
    snapshotting_intervals = {Member: 2}  # noqa: RUF012

    def register_transcodings(self, transcoder):
        super().register_transcodings(transcoder)
        transcoder.register(HomeAsText())


def scrub(payload):
    if "email" in payload:
        payload.update(email="someone@example.org", home=replace(payload["home"], street="1 Road"))
    payload.pop("class_version", None)
    return payload


def write_members(env):
    """The snapshot at version 4 holds the address in a form that `scrub` does not know."""
    with closing(Members(env)) as app:
        member = Member("secret@example.org", Home("9 Secret Lane"))
        for step in (member.visit, member.greet, member.visit):
            step()
        app.save(member)
    return member.id


def states(path, key):
    rows = run_sql(path, "SELECT state FROM stored_events UNION ALL SELECT state FROM stored_snapshots")
    return [zlib.decompress(AESCipher(Environment("", key)).decrypt(state)) for (state,) in rows]


@pytest.fixture
def sealed(monkeypatch):
    for name, value in (KEY | ZLIB | {"CI_KEY": OTHER_KEY["CIPHER_KEY"]}).items():
        monkeypatch.setenv(name, value)


def test_a_snapshot_is_kept_only_if_it_holds_what_the_scrubbed_events_rebuild(store, tmp_path):
    id, out = write_members(store.env), tmp_path / "out" / "copy.db"
    out.parent.mkdir()
    report = run(Check(Members, store.source, scrub=scrub), Export(out))
    assert report.notes["dropped"] == {f"snapshot 4 of {id} (unlike the scrubbed events)"}
    assert b"secret" not in bytes_in(out.parent).lower()
    assert run_sql(out, "SELECT originator_version FROM stored_snapshots") == [(2,)]
    ReplayHarness(Members).verify(out, ReplayHarness(Members).record(out))
    with closing(Members(sqlite_env(out))) as app:
        assert vars(app.repository.get(id)).items() >= {"home": Home("1 Road"), "visits": 2}.items()


def test_rebuilding_for_a_snapshot_writes_to_no_real_database(sqlite, tmp_path, monkeypatch):
    write_members(sqlite.env)
    run_sql(tmp_path / "audit.db", "CREATE TABLE visits (email)")

    def apply(event, member):
        member.visits += 1
        with closing(sqlite3.connect(tmp_path / "audit.db")) as audit, audit:
            audit.execute("INSERT INTO visits VALUES (?)", [member.email])

    monkeypatch.setattr(Member.Visited, "apply", apply)
    written(Check(Members, sqlite.source, scrub=scrub), tmp_path / "copy.db")
    assert run_sql(tmp_path / "copy.db", "SELECT count(*) FROM stored_snapshots") == [(1,)]
    assert run_sql(tmp_path / "audit.db", "SELECT * FROM visits") == []


def test_an_old_class_version_stays_old(sqlite, tmp_path, monkeypatch):
    monkeypatch.setattr(Member.Joined, "class_version", 2, raising=False)
    write_members(sqlite.env)
    monkeypatch.setattr(Member.Joined, "class_version", 3)
    monkeypatch.setattr(Member.Joined, "upcast_v2_v3", lambda state: state.update(home=None), raising=False)
    written(Check(Members, sqlite.source, scrub=scrub), tmp_path / "copy.db")
    [(state,)] = run_sql(tmp_path / "copy.db", "SELECT state FROM stored_events WHERE rowid = 1")
    assert (json.loads(state)["class_version"], json.loads(state)["home"]["_data_"]) == (2, "1 Road")


@pytest.mark.usefixtures("sealed")
@pytest.mark.parametrize(("other", "key"), [(None, KEY), ("CI_KEY", OTHER_KEY)])
def test_a_scrubbed_export_is_encrypted_with_the_other_key_or_else_the_same(other, key, sqlite, tmp_path):
    write_members(sqlite.env)
    notes, check = written(
        Check(Members, sqlite.source, scrub=scrub, encrypt_with=other), tmp_path / "copy.db"
    )
    plain = b"".join(states(tmp_path / "copy.db", key)).lower()
    assert (b"someone" in plain, b"secret" in plain) == (True, False)
    assert key["CIPHER_KEY"] not in f"{notes} {bytes_in(tmp_path / 'copy.db')}"
    assert run(check, Record()).events == 4


@pytest.mark.usefixtures("sealed")
def test_another_key_alone_changes_no_digest_and_is_needed_to_add(sqlite, tmp_path, monkeypatch):
    write_meters(sqlite.env)
    source, out = Check(Meters, sqlite.source), tmp_path / "copy.db"
    fingerprint = run(source, Record()).fingerprint
    written(replace(source, encrypt_with="CI_KEY"), out)
    assert len(states(out, OTHER_KEY)) == 12
    with pytest.raises(ReplayUsageError, match="written with another key"):
        written(source, out, {str(id_of("gas")): None}, add=True)
    for wrong in (OTHER_KEY["CIPHER_KEY"], "COMPRESSOR_TOPIC"):
        with pytest.raises(ReplayUsageError, match="--encrypt-with") as caught:
            written(replace(source, encrypt_with=wrong), tmp_path / "other.db")
        assert wrong not in str(caught.value)
    monkeypatch.setenv("CIPHER_KEY", OTHER_KEY["CIPHER_KEY"])
    assert run(Check(Meters, out, fingerprint), Verify()).passed


def test_the_payloads_of_another_mapper_are_scrubbed_in_their_own_formats(sqlite, tmp_path):
    house.write_house(sqlite.env)

    def halve(payload):
        return payload | {key: payload[key] * 2 for key in ("level", "turns") if key in payload}

    options = {"projector": (house.project_lamp, house.project_door)}
    notes, _ = written(Check(house.House, sqlite.source, options=options, scrub=halve), tmp_path / "copy.db")
    assert len(notes["dropped"]) == 1
    with closing(house.House(sqlite_env(tmp_path / "copy.db"))) as app:
        assert app.repository.get(id_of("lamp"), projector_func=house.project_lamp).levels == (20, 40, 60)
        assert app.repository.get(id_of("door"), projector_func=house.project_door).turns == 6


def test_an_undecodable_stream_is_dropped_and_a_bad_result_writes_nothing(sqlite, tmp_path):
    write_meters(sqlite.env)
    run_sql(tmp_path / "store.db", "UPDATE stored_events SET state = X'00736563726574' WHERE rowid = 7")
    out = tmp_path / "out" / "copy.db"
    out.parent.mkdir()
    for bad, cause in [(list, "returned a list"), (lambda one: one | {"x": {"secret"}}, "raised")]:
        with pytest.raises(ReplayUsageError, match=f"cannot scrub version 1 of stream .* {cause}"):
            written(Check(Meters, sqlite.source, scrub=bad), out)
    assert not any(out.parent.iterdir())
    report = run(Check(Meters, sqlite.source, scrub=dict), Export(out))
    assert (report.streams, b"secret" in bytes_in(out)) == (1, False)
    assert report.notes["dropped"] == {f"stream {id_of('water')} (an event is undecodable)"}


def test_adding_keeps_what_is_there_and_the_order_of_the_log(sqlite, tmp_path):
    write_meters(sqlite.env, names=("gas", "oil", "water"))
    gas, oil, water = (str(id_of(name)) for name in ("gas", "oil", "water"))
    out = tmp_path / "copy.db"

    def more(payload):
        return payload | {"units": payload["units"] + 10} if "units" in payload else payload

    check = Check(Meters, sqlite.source, scrub=more)
    written(check, out, {water: None, gas: [1, 2]}, add=True)
    run_sql(tmp_path / "store.db", f"DELETE FROM stored_events WHERE originator_id = '{UUID(water).hex}'")
    written(check, out, {oil: None, gas: None}, add=True)
    [log] = logs_of(Check(Totals, out, options={"application": Meters})).values()
    assert [one.payload[0] for one in log] == [gas] * 5 + [oil] * 5 + [water] * 5
    assert [json.loads(one.payload[3]).get("units") for one in log] == [None, 11, 12, 13, 14] * 3
    write_meters(sqlite_env(tmp_path / "other.db"), names=["heat"])
    written(replace(check, source=tmp_path / "other.db"), out, add=True)
    assert len(logs_of(Check(Meters, out))) == 4
    with pytest.raises(ReplayUsageError, match="no export"):
        written(check, tmp_path / "other.db", add=True)


@pytest.mark.parametrize(("system", "name"), [(billing.chain, "orders.db"), (billing.joined, "")])
def test_the_logs_of_a_system_are_scrubbed_encrypted_and_added_to(
    system, name, stores, tmp_path, monkeypatch
):
    monkeypatch.setenv("CI_KEY", OTHER_KEY["CIPHER_KEY"])

    def level(payload):
        return payload | {"cents": 7} if "cents" in payload else payload

    source = Check(system, stores / name, scrub=level, encrypt_with="CI_KEY")
    written(source, tmp_path / "out", {"log": [1, 2]}, add=True)
    _, check = written(source, tmp_path / "out", add=True)
    assert b"cents" not in bytes_in(tmp_path)
    [before], [after] = logs_of(source).values(), logs_of(check).values()
    assert [(one.seq, one.name) for one in after] == [(one.seq, one.name) for one in before]
    assert ('"cents":7,' in str(after).replace("}", ","), '"cents":250' in str(after)) == (True, False)
    assert run(check, Record()).passed
