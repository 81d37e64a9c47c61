"""Scratch databases on the server at LZREPLAY_TEST_POSTGRES, a superuser's URL."""

import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from tests.support import service


@dataclass(frozen=True)
class Database:
    """`url` may do anything. `reader_url` may only SELECT, from tables of `public` made at any time."""

    url: str
    reader_url: str
    reader: str
    reader_password: str

    def execute(self, statement, parameters=None):
        """Run as the superuser, commit, and return the rows if there are any."""
        return _execute(self.url, statement, parameters)

    @property
    def eventsourcing_env(self):
        parts = urlsplit(self.url)
        return {
            "PERSISTENCE_MODULE": "eventsourcing.postgres",
            "POSTGRES_DBNAME": parts.path[1:],
            "POSTGRES_HOST": parts.hostname,
            "POSTGRES_PORT": str(parts.port or 5432),
            "POSTGRES_USER": parts.username,
            "POSTGRES_PASSWORD": parts.password or "",
        }


@contextmanager
def scratch_database():
    server = service("LZREPLAY_TEST_POSTGRES")
    name, password = f"lzreplay_{secrets.token_hex(6)}", secrets.token_hex(8)
    owner = urlsplit(server)._replace(path=f"/{name}")
    reader = owner._replace(netloc=f"{name}:{password}@{owner.netloc.rpartition('@')[2]}")
    database = Database(owner.geturl(), reader.geturl(), name, password)
    _execute(server, f"CREATE DATABASE {name}")
    try:
        database.execute(
            f"CREATE ROLE {name} LOGIN PASSWORD '{password}';"
            f"REVOKE TEMPORARY ON DATABASE {name} FROM PUBLIC;"
            "REVOKE CREATE ON SCHEMA public FROM PUBLIC;"
            f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {name}"
        )
        yield database
    finally:
        _execute(server, f"DROP DATABASE {name} WITH (FORCE)")
        _execute(server, f"DROP ROLE IF EXISTS {name}")


def _execute(url, statement, parameters=None):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None
