import uuid

import psycopg
import pytest

from tests.support import service

LEFT_BEHIND = """
SELECT nspname FROM pg_namespace WHERE nspname ~ '^lzreplay_'
UNION SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relname !~ '^real'
"""


@pytest.fixture(scope="session")
def database_url():
    server, name = service("LZREPLAY_TEST_POSTGRES"), f"read_models_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        url = f"{server.rpartition('/')[0]}/{name}"
        with psycopg.connect(url) as connection:
            connection.execute("CREATE TABLE real_stock AS SELECT 'real' AS sku")
        yield url
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def url(database_url):
    """A database with one table of the user's, which each test must leave as it found it."""
    yield database_url
    with psycopg.connect(database_url) as connection:
        assert connection.execute(LEFT_BEHIND).fetchall() == []
        assert connection.execute("TABLE real_stock").fetchall() == [("real",)]
