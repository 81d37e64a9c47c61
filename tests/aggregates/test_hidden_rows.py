"""Row-level security is refused behind the recorders of SQLAlchemy and Django."""

import os
import subprocess
import sys
from contextlib import nullcontext

import pytest

from lzreplay import ReplayHarness, ReplaySourceError
from tests.aggregates.models import Meters, fill_meters, write_meters
from tests.aggregates.stores import needs_django, needs_sqlalchemy
from tests.postgres import Database
from tests.support import ROOT

pytestmark = pytest.mark.service


def hide_rows(database, table):
    database.execute(
        f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;"
        f"CREATE POLICY early ON {table} USING (originator_version < 3)"
    )


def sqlalchemy_env(url, driver="psycopg"):
    url = url.replace("postgresql:", f"postgresql+{driver}:")
    return {"PERSISTENCE_MODULE": "eventsourcing_sqlalchemy", "SQLALCHEMY_URL": url}


def refused(table):
    return pytest.raises(ReplaySourceError, match=f'security policy for table "{table}".*BYPASSRLS')


@pytest.mark.parametrize("table", ["meters_events", "meters_snapshots"])
@pytest.mark.parametrize(
    ("driver", "isolation"),
    [("psycopg", "READ COMMITTED"), ("psycopg2", "READ COMMITTED"), ("psycopg", "AUTOCOMMIT")],
)
@needs_sqlalchemy
def test_behind_sqlalchemy(database, table, driver, isolation):
    import sqlalchemy as sa
    from sqlalchemy import orm

    writer = fill_meters(Meters(sqlalchemy_env(database.url)))
    writer.recorder.datastore.engine.dispose()
    env = sqlalchemy_env(database.reader_url, driver) | {"CREATE_TABLE": "n"}
    engine = sa.create_engine(env["SQLALCHEMY_URL"], isolation_level=isolation)
    session, app = orm.scoped_session(orm.sessionmaker(engine)), Meters(env)
    app.recorder.datastore.set_scoped_session(session)
    hide_rows(database, table)
    try:
        session.execute(sa.text("SET application_name = 'kept'"))
        state = sa.text("SELECT current_setting('row_security'), current_setting('application_name')")
        with refused(table):
            ReplayHarness(Meters).record(app)
        assert tuple(session.execute(state).one()) == ("on", "kept")
        database.execute(f"ALTER ROLE {database.reader} BYPASSRLS")
        assert len(ReplayHarness(Meters).record(app).stream_ids) == 2
        assert tuple(session.execute(state).one()) == ("on", "kept")
    finally:
        session.remove()
        engine.dispose()


@needs_sqlalchemy
def test_the_configured_store_behind_sqlalchemy(database):
    fill_meters(Meters(sqlalchemy_env(database.url))).recorder.datastore.engine.dispose()
    hide_rows(database, "meters_events")
    program = (
        "from tests.aggregates.models import Meters; import lzreplay; "
        "lzreplay.ReplayHarness(Meters).record('env:')"
    )
    assert "BYPASSRLS" in run_python(program, sqlalchemy_env(database.reader_url)).stderr


def run_python(program, env):
    return subprocess.run(
        [sys.executable, "-c", program],
        cwd=ROOT,
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=120,
    )


@needs_django
def test_behind_django(database):
    # Django is configured once in a process, and other tests need other settings.
    done = run_python(
        f"from tests.aggregates.test_hidden_rows import Database, check_django; check_django({database!r})",
        {},
    )
    assert done.returncode == 0, done.stderr


def check_django(database: Database):
    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.db import connections, transaction

    env = database.eventsourcing_env
    owner = {key: env[f"POSTGRES_{key}"] for key in ("HOST", "PORT", "USER", "PASSWORD")}
    owner |= {"ENGINE": "django.db.backends.postgresql", "NAME": env["POSTGRES_DBNAME"]}
    reader = owner | {"USER": database.reader, "PASSWORD": database.reader_password}
    settings.configure(INSTALLED_APPS=["eventsourcing_django"], DATABASES={"default": owner, "read": reader})
    django.setup()
    call_command("migrate", verbosity=0)
    env = {"PERSISTENCE_MODULE": "eventsourcing_django"}
    write_meters(env)
    app = Meters(env | {"DJANGO_DB_ALIAS": "read"})
    # The events are asked for first, so their refusal takes over.
    for table in ("snapshots", "stored_events"):
        hide_rows(database, table)
        for role in ("NOBYPASSRLS", "BYPASSRLS"):
            database.execute(f"ALTER ROLE {database.reader} {role}")
            for block in (nullcontext(), transaction.atomic("read")):
                with block, connections["read"].cursor() as cursor:
                    with refused(table) if role == "NOBYPASSRLS" else nullcontext():
                        assert len(ReplayHarness(Meters).record(app).stream_ids) == 2
                    cursor.execute("SHOW row_security")
                    assert cursor.fetchone() == ("on",)
