"""Empty stores of each kind."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version

import pytest

from tests.postgres import scratch_database
from tests.shop import sqlite_env

KINDS = ["sqlite", pytest.param("postgres", marks=pytest.mark.service)]
LIBRARY = tuple(map(int, version("eventsourcing").split(".")[:2]))
needs_django = pytest.mark.skipif(LIBRARY < (9, 4), reason="eventsourcing-django needs 9.4")
needs_sqlalchemy = pytest.mark.skipif(LIBRARY < (9, 5), reason="eventsourcing-sqlalchemy needs 9.5")


@dataclass(frozen=True)
class Store:
    """The application writes with `env`, and lzreplay reads `source`."""

    env: dict
    source: str


def new_store(kind, path, stack):
    if kind == "sqlite":
        return Store(sqlite_env(path), str(path))
    database = stack.enter_context(scratch_database())
    return Store(database.eventsourcing_env, database.reader_url)


def run_sql(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
