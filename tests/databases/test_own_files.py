"""A read model that opens its real file is rebuilt in a scratch one."""

import sqlite3
import textwrap
from contextlib import closing

import aiosqlite
import pytest
import sqlalchemy
from sqlalchemy import orm

from lzreplay import ReplayHarness, ReplaySubjectError
from tests.databases.scripts import findings, log, running
from tests.support import lzreplay_json

STOCK = "CREATE TABLE IF NOT EXISTS stock (sku TEXT PRIMARY KEY, units INTEGER)"
EVENTS = log("a", "b")


@pytest.fixture
def real(tmp_path):
    """It is up to date already, and no test may change it or leave a file beside it."""
    with closing(sqlite3.connect(path := tmp_path / "real.db")) as db, db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute(STOCK)
        db.execute("INSERT INTO stock VALUES ('a', 7), ('b', 7)")
    before = path.read_bytes()
    yield path
    assert (path.read_bytes(), list(tmp_path.glob("*.db*"))) == (before, [path])


def holding(path, units, *, creates=True):
    class Stock:
        def __init__(self):
            self.db = sqlite3.connect(path)
            self.db.execute(STOCK if creates else "SELECT 1")

        def apply(self, event):
            if not self.db.execute("SELECT 1 FROM stock WHERE sku = ?", [event.payload]).fetchall():
                self.db.execute("INSERT INTO stock VALUES (?, ?)", [event.payload, units])

    return Stock


def migrated(path, units):
    return holding(path, units, creates=False)


def for_each_event(path, units):
    class Stock:
        def apply(self, event):
            with sqlite3.connect(path) as db:
                db.execute("INSERT INTO stock VALUES (?, ?)", [event.payload, units])

    return Stock


class Base(orm.DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "stock"
    sku: orm.Mapped[str] = orm.mapped_column(primary_key=True)
    units: orm.Mapped[int]


def with_sessions(path, units, make=orm.sessionmaker, finish=orm.Session.commit):
    # As at the top of a module, it has connected before the check begins.
    engine = sqlalchemy.create_engine(f"sqlite:///{path}")
    Base.metadata.create_all(engine)
    ENGINES.append(engine)

    class Stock:
        def __init__(self):
            self.sessions = make(engine)

        def apply(self, event):
            (session := self.sessions()).add(Item(sku=event.payload, units=units))
            finish(session)

    return Stock


def scoped(engine):
    return orm.scoped_session(orm.sessionmaker(engine))


def flushing(path, units):
    return with_sessions(path, units, scoped, orm.Session.flush)


def in_memory(_, units):
    return with_sessions("", units)


def with_aiosqlite(path, units):
    class Stock:
        async def __aenter__(self):
            self.db = await aiosqlite.connect(path)

        async def __aexit__(self, *_):
            await self.db.close()

        async def apply(self, event):
            await self.db.execute("INSERT INTO stock VALUES (?, ?)", [event.payload, units])

    return Stock


ENGINES = []


@pytest.fixture(autouse=True)
def engines(real):
    yield
    while ENGINES:
        ENGINES.pop().dispose()


@pytest.mark.parametrize(
    "kind",
    [holding, migrated, for_each_event, with_sessions, flushing, with_aiosqlite, in_memory],
)
def test_it_starts_empty_and_a_planted_bug_is_found(real, kind):
    assert findings(same := kind(real, 1), same, EVENTS) == []
    assert findings(kind(real, 1), kind(real, 2), EVENTS) == [(0, "stock['a'].units", "1", "2")]


def test_what_a_session_has_not_flushed_is_observed_and_stays_unflushed(real):
    old, new = (with_sessions(real, units, scoped, lambda _: None) for units in (1, 2))
    assert findings(old, new, EVENTS) == [(0, "unflushed['new'][0].units", "1", "2")]


def test_a_file_that_is_missing_is_not_made_and_makes_no_difference(real):
    assert findings(holding(real, 1), holding(real.with_name("new.db"), 1), EVENTS) == []


def test_a_file_that_is_only_read_keeps_its_rows(real):
    class Prices:
        def __init__(self):
            self.held = sqlite3.connect(f"file:{real}?mode=ro", uri=True)

        def apply(self, event):
            self.sku = event.payload
            for db in (self.held, sqlite3.connect(real)):
                seen.append(db.execute("SELECT sum(units) FROM stock").fetchone())

    seen = []
    ReplayHarness(Prices).record(EVENTS)
    assert seen[-4:] == [(14,)] * 4


def test_an_attached_file_or_an_earlier_connection_cannot_be_written(real):
    attaching = running(lambda: sqlite3.connect(":memory:"), f"ATTACH '{real}' AS real")
    for statement in ("DELETE FROM real.stock", "PRAGMA real.user_version = 1;; ALTER TABLE stock ADD n"):
        with pytest.raises(ReplaySubjectError, match="attached file"):
            ReplayHarness(attaching).record(log(f"{statement};; COMMIT"))
    with closing(sqlite3.connect(real)) as early, pytest.raises(ReplaySubjectError, match="before the check"):
        ReplayHarness(running(lambda: early)).record(log("DELETE FROM stock;; COMMIT"))


@pytest.mark.parametrize("name", ["real.db", ":memory:"])
def test_a_modules_connection_starts_each_stream_anew_in_workers_too(real, name):
    module = f"""
        import sqlite3

        db = sqlite3.connect({name!r})
        db.execute({STOCK!r})

        class Stock:
            def apply(self, event):
                with db:
                    db.execute("INSERT INTO stock VALUES ('a', ?)", [event.payload["units"] + 0])
    """
    (app := real.with_name("app.py")).write_text(textwrap.dedent(module))
    lines = (f'{{"shop": "{shop}", "name": "added", "payload": {{"units": 1}}}}\n' for shop in "xyz")
    real.with_name("log.jsonl").write_text("".join(lines))
    check, where = ["app:Stock", "log.jsonl"], {"cwd": real.parent, "env": {"TMPDIR": str(real.parent)}}
    assert (
        lzreplay_json(
            "record", *check, "-o", "fp", "--values", "--stream-field", "shop", "--jobs", 2, **where
        )[0]
        == 0
    )
    app.write_text(app.read_text().replace("+ 0", "+ 1"))
    _, report = lzreplay_json("verify", *check, "fp", **where)
    assert {(one["path"], one["actual"]) for one in report["findings"]} == {("stock['a'].units", "2")}
    assert not list(real.parent.glob("lzreplay*"))
