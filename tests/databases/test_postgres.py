"""A PostgreSQL read model is rebuilt in a scratch schema, or cannot write. The `url` fixture checks both."""

import os
from functools import partial

import asyncpg
import psycopg
import psycopg2
import psycopg_pool
import pytest
import sqlalchemy

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplaySubjectError, ReplayUsageError
from tests.databases.scripts import assert_follows, findings, log, running, table
from tests.support import lzreplay_json

pytestmark = pytest.mark.service
STOCK = "CREATE TABLE stock (sku text PRIMARY KEY, units int, price numeric, tags jsonb, day date)"
ADDED = log("INSERT INTO stock (sku) VALUES ('a')")
SCRIPT = [
    "CREATE TABLE stock (sku text PRIMARY KEY, n int, twice float GENERATED ALWAYS AS (n * 2) STORED)",
    "INSERT INTO stock VALUES ('a', 1), ('b''\\', 2)",
    "SAVEPOINT s;; UPDATE stock SET n = 5",
    "TRUNCATE stock",
    "ROLLBACK TO s",
    'CREATE TABLE "Odd; one" (sku text REFERENCES stock ON DELETE CASCADE, ok bool, data bytea)',
    """INSERT INTO "Odd; one" VALUES ('a', true, 'x'), ('a', true, 'x'), (NULL, false, NULL)""",
    "SAVEPOINT t;; INSERT INTO stock VALUES ('a', 0) ON CONFLICT (sku) DO UPDATE SET n = 9",
    "DELETE FROM stock WHERE sku = 'a'",
    "ROLLBACK TO t;; ALTER TABLE stock ADD price numeric DEFAULT 1.50",
    "ALTER TABLE stock RENAME n TO units;; ALTER TABLE stock ALTER price TYPE text",
    'DROP TABLE "Odd; one"',
    "ROLLBACK",
]


def read_all(db):
    tables = {}
    # Tables named "real" are the user's own, which other tests leave there.
    query = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename !~ '^real'"
    for (name,) in db.execute(query).fetchall():
        rows = db.execute(f'TABLE "{name}"')
        tables[name] = table([one.name for one in rows.description], ["sku"] * (name == "stock"), rows)
    return tables


def test_each_checkpoint_holds_what_a_query_finds(url):
    subject = running(partial(psycopg.connect, url, autocommit=True), "BEGIN")
    assert_follows(subject, SCRIPT, read_all, scratch_db=url)


def through_a_pool(url, statement):
    class Stock:
        def __init__(self):
            self.pool = psycopg_pool.ConnectionPool(url, min_size=2, open=True)
            self.run(STOCK)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.pool.close()

        def run(self, statement):
            with self.pool.connection() as connection:
                connection.execute(statement)

        def apply(self, event):
            self.run(f"{event.payload}; {statement}")

    return Stock


def through_an_engine(url, statement):
    class Stock:
        def __init__(self):
            self.engine = sqlalchemy.create_engine(url.replace("postgresql", "postgresql+psycopg2", 1))
            with self.engine.begin() as connection:
                connection.exec_driver_sql(STOCK)

        def apply(self, event):
            with self.engine.begin() as connection:
                connection.exec_driver_sql(f"{event.payload}; {statement}")

    return Stock


def uncommitted(url, statement):
    class Stock(running(partial(psycopg2.connect, url), STOCK)):
        def apply(self, event):
            self.db.cursor().execute(f"{event.payload}; {statement}")

    return Stock


def with_async(url, statement):
    class Stock:
        async def __aenter__(self):
            self.db = await psycopg.AsyncConnection.connect(url)
            await self.db.execute(STOCK)

        async def __aexit__(self, *_):
            await self.db.close()

        async def apply(self, event):
            await self.db.execute(f"{event.payload}; {statement}")

    return Stock


@pytest.mark.parametrize("kind", [through_a_pool, through_an_engine, uncommitted, with_async])
def test_a_planted_bug_is_found_by_its_key_and_column(url, kind):
    old, new = (kind(url, f"""UPDATE stock SET tags = '{{"n": {n}}}', day = '2020-02-02'""") for n in (1, 2))
    assert findings(old, new, ADDED, scratch_db=url) == [(0, "stock['a'].tags['n']", "1", "2")]


@pytest.mark.parametrize("driver", [psycopg, psycopg2])
def test_without_a_scratch_database_it_can_only_read(url, driver):
    subject = running(partial(driver.connect, url), "TABLE real_stock")
    with pytest.raises(ReplaySubjectError, match="Give --scratch-db URL"):
        ReplayHarness(subject, ignore="db").record(log("DELETE FROM real_stock;; COMMIT"))
    with pytest.raises(ReplaySubjectError, match="Give --scratch-db URL"):
        ReplayHarness(subject).record(log("DELETE FROM real_stock;; COMMIT"))


@pytest.mark.parametrize(
    "sql", ["DELETE FROM public.real_stock", "SET search_path = public;; DROP TABLE real_stock"]
)
def test_it_cannot_leave_the_scratch_schema(url, sql):
    with pytest.raises(ReplaySubjectError, match="outside the scratch schema"):
        ReplayHarness(running(partial(psycopg.connect, url), STOCK), scratch_db=url).record(
            log(f"{sql};; COMMIT")
        )


def test_asyncpg_can_only_read(url):
    class Stock:
        async def apply(self, event):
            async with asyncpg.create_pool(url, min_size=1) as pool:
                await pool.execute("DELETE FROM real_stock")

    with pytest.raises(ReplaySubjectError, match="through asyncpg"):
        ReplayHarness(Stock, scratch_db=url).record(ADDED)


def test_the_schema_goes_after_ctrl_c_with_a_transaction_open(url):
    class Interrupted(uncommitted(url, "")):
        __exit__ = lambda *_: None  # noqa: E731

        def apply(self, event):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ReplayHarness(Interrupted, scratch_db=url).record(ADDED)


def test_a_bad_url_is_refused_without_its_password(url):
    wrong = url.replace("@", ":se%zzcret@", 1)
    with pytest.raises(ReplayUsageError, match="--scratch-db") as raised:
        ReplayHarness(uncommitted(url, ""), scratch_db=wrong).record(ADDED)
    assert "cret" not in str(raised.value)


def test_prove_finds_a_column_that_defaults_to_the_time(url):
    assert ReplayHarness(uncommitted(url, ""), scratch_db=url).prove(ADDED, fresh=False)
    dated = running(partial(psycopg.connect, url), STOCK.replace("date", "date DEFAULT CURRENT_DATE"))
    with pytest.raises(ReplayDivergenceError) as raised:
        ReplayHarness(dated, scratch_db=url).prove(ADDED, fresh=False)
    assert (raised.value.first.path, raised.value.first.cause) == ("stock['a'].day", "clock")


def test_what_an_import_makes_is_the_start_of_each_stream_in_workers_too(url, tmp_path):
    (tmp_path / "app.py").write_text(
        f"import psycopg\ndb = psycopg.connect({url!r}, autocommit=True)\n"
        "db.execute('CREATE TABLE stock (id serial PRIMARY KEY); INSERT INTO stock DEFAULT VALUES')\n"
        "class Stock:\n"
        "    def apply(self, event):\n"
        "        assert db.execute('INSERT INTO stock DEFAULT VALUES RETURNING id').fetchone() == (2,)\n"
    )
    (tmp_path / "log.jsonl").write_text(
        "".join(f'{{"shop": "{shop}", "name": "a", "payload": 1}}\n' for shop in "xyz")
    )
    check = ["app:Stock", "log.jsonl", "--scratch-db", url]
    assert "Give --scratch-db URL" in str(lzreplay_json("record", *check[:2], "-o", "fp", cwd=tmp_path)[1])
    assert lzreplay_json("record", *check, "-o", "fp", "--stream-field", "shop", cwd=tmp_path)[0] == 0
    assert lzreplay_json("verify", *check, "fp", "--jobs", 2, cwd=tmp_path)[0] == 0


def test_a_user_who_cannot_create_roles_needs_a_database_with_nothing_to_spoil(url):
    user = database = url.rpartition("/")[2]
    theirs = f"{url}?user={user}&password=secret"
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(
            f"CREATE ROLE {user} LOGIN PASSWORD 'secret'; GRANT CREATE ON DATABASE {database} TO {user}"
        )
        try:
            assert ReplayHarness(uncommitted(url, ""), scratch_db=theirs).record(ADDED)
            admin.execute(f"GRANT DELETE ON real_stock TO {user}")
            with pytest.raises(ReplayUsageError, match=r"could write to public\.real_stock"):
                ReplayHarness(uncommitted(url, ""), scratch_db=theirs).record(ADDED)
        finally:
            admin.execute(f"DROP OWNED BY {user}; DROP ROLE {user}")


def looking_up(url, factor, *, writes=False, **reference):
    class Lengths:
        def __init__(self):
            self.reference, self.total = psycopg.connect(url, **reference), 0
            if writes:
                self.db = psycopg.connect(url)
                self.db.execute(STOCK)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.reference.close()
            getattr(self, "db", self.reference).close()

        def apply(self, event):
            self.total += factor * self.reference.execute("SELECT length(sku) FROM real_stock").fetchone()[0]
            if writes:
                self.db.execute(event.payload)

    return Lengths


def test_reference_data_is_read_through_a_held_connection(url):
    assert findings(looking_up(url, 1), looking_up(url, 2), ADDED) == [(0, "total", "4", "8")]


def test_reference_data_beside_a_read_model_gets_advice_that_works(url):
    options = "-c default_transaction_read_only=on"
    with pytest.raises(ReplaySubjectError, match=options):
        ReplayHarness(looking_up(url, 1, writes=True), scratch_db=url).record(ADDED)
    old, new = (looking_up(url, factor, writes=True, options=options) for factor in (1, 2))
    assert findings(old, new, ADDED, scratch_db=url) == [(0, "total", "4", "8")]


def test_the_variable_that_holds_the_url_is_no_hidden_input(url, monkeypatch):
    monkeypatch.setenv("STOCK_URL", url)
    subject = running(lambda: psycopg.connect(os.environ["STOCK_URL"]), STOCK)
    assert ReplayHarness(subject, scratch_db=url).prove(ADDED, fresh=False)


def test_a_lookup_in_a_table_that_is_empty_only_in_the_replay_is_refused(url):
    subject = running(
        partial(psycopg.connect, url), STOCK, "CREATE TABLE IF NOT EXISTS real_stock (sku text)"
    )
    assert ReplayHarness(subject, scratch_db=url).record(ADDED)
    lookup = log("INSERT INTO stock (sku) SELECT sku FROM real_stock UNION SELECT 'a'")
    with pytest.raises(ReplaySubjectError, match="--ignore real_stock"):
        ReplayHarness(subject, scratch_db=url).record(lookup)
    assert ReplayHarness(subject, scratch_db=url, ignore="real_stock").record(lookup)


@pytest.mark.parametrize(
    "sql",
    ["INSERT INTO stock (sku) SELECT sku FROM real_rates", "UPDATE real_rates SET n = 2 WHERE sku = 'a'"],
)
def test_a_seed_row_does_not_stand_for_the_real_ones(url, sql):
    def seeding(rows):
        rates = "CREATE TABLE IF NOT EXISTS real_rates (sku text, n int)"
        subject = running(
            partial(psycopg.connect, url), STOCK, rates, f"INSERT INTO real_rates VALUES {rows}"
        )
        return ReplayHarness(subject, scratch_db=url)

    with psycopg.connect(url) as real:
        real.execute("CREATE TABLE IF NOT EXISTS real_rates AS VALUES ('a', 1), ('misc', 1)")
    with pytest.raises(ReplaySubjectError, match="--ignore real_rates"):
        seeding("('misc', 1)").record(log(sql))
    assert seeding("('misc', 1), ('a', 1)").record(log(sql))


@pytest.mark.parametrize("column", ["float DEFAULT random()", "uuid DEFAULT gen_random_uuid()"])
def test_prove_finds_a_column_that_defaults_to_chance(url, column):
    marked = running(partial(psycopg.connect, url), STOCK.replace("date", column))
    with pytest.raises(ReplayDivergenceError) as raised:
        ReplayHarness(marked, scratch_db=url).prove(ADDED, fresh=False)
    assert (raised.value.first.path, raised.value.first.cause) == ("stock['a'].day", "random")


def test_a_pass_names_each_view(url):
    subject = running(
        partial(psycopg.connect, url), STOCK, "CREATE VIEW total AS SELECT sum(units) FROM stock"
    )
    harness = ReplayHarness(subject, scratch_db=url)
    harness.record(ADDED)
    assert harness.report.notes["unobserved"] == {"the SQL view total"}
