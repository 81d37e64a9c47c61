"""The databases of one stream's replay."""

import gc
import os
from collections.abc import Callable
from datetime import datetime
from typing import Any

from lzreplay._databases.hooks import connections_among
from lzreplay._databases.watch import Watch


class Databases:
    """A driver finds this as `run.databases`. The tables of what it asks for join each checkpoint."""

    def __init__(self, watch: Watch, *, varies_clock: bool, has_tables: bool) -> None:
        self.watch, self.varies_clock, self._has_tables = watch, varies_clock, has_tables
        # Whether a database that the subject only writes to is its state, as all its attributes are.
        self.observes_writes: Callable[[], bool] = bool
        self.may_be_observed = self.is_held = self.starts_again = False
        self.left_out: set[str] = set()
        self._handles: list[object] = []
        watch.on_write, watch.is_building = self._wake, True
        if watch.is_used:
            watch.scratch.begin_stream()
            self.may_be_observed = has_tables and bool(watch.scratch.schema)

    def begin_events(self) -> None:
        """The engine calls this once the subject is built."""
        self.watch.is_building = False
        for database in self.watch.scratch.sqlite if self.watch.is_used else ():
            database.begin_events()

    def only_read_others(self) -> None:
        """Let the subject write only to what `sqlite_file` and `postgres` give, and to memory."""
        if not self.watch.only_reads:
            self.watch.only_reads = True
            # A frozen object is not listed, and an adapter's import may have opened a connection.
            gc.unfreeze()
            self.watch.scratch.lock(connections_among(gc.get_objects()))

    def sqlite_file(self) -> str:
        """The path of a new, empty database that lasts for this stream."""
        database = self.watch.scratch.sqlite.new_file()
        database.is_held = True
        self._wake()
        return database.path

    def postgres(self) -> dict[str, str]:
        """The `host`, `port`, `dbname`, `user`, `password` and `schema` of the empty scratch schema."""
        schema = self.watch.scratch.postgres()
        schema.is_held, server = True, schema.ours.info
        self._wake()
        # The engine knows this `dbname`, and puts the real settings in its place.
        names = {"dbname": schema.name, "schema": schema.name, "password": "unused"}
        return names | {"host": server.host, "port": str(server.port), "user": server.user}

    def set_clock(self, now: datetime) -> None:
        """Until the next checkpoint, a column on PostgreSQL that defaults to the time gets this one."""
        self.varies_clock = True
        if self.watch.is_used and (schema := self.watch.scratch.schema):
            schema.ours.execute(f"UPDATE {schema.books}.clock SET reading = %s", [now])

    def leave_out(self, table: str) -> None:
        self.left_out.add(table)

    def hear_of(self, handle: object) -> None:
        """Told of each connection, engine or session inside a cell."""
        self._handles.append(handle)
        self._wake()

    def hold_what_was_heard(self) -> None:
        while self._handles:
            self.is_held = True
            self.watch.scratch.hold(self._handles.pop())

    def explained(self, error: BaseException) -> BaseException:
        return self.watch.scratch.explained(error) if self.watch.is_used else error

    def end(self, *, saw_tables: bool) -> list[str]:
        """Empty the databases, and settle `starts_again`. Return the user's files that were rebuilt."""
        self.observes_writes, self._handles, self.watch.on_write = bool, list[Any](), _nothing
        if not self.watch.is_used:
            return []
        scratch = self.watch.scratch
        rebuilt = [os.path.relpath(one.name) for one in scratch.sqlite if one.is_state and one.original]
        self.starts_again |= scratch.end_stream(rebuilds=self._has_tables, saw_tables=saw_tables)
        return rebuilt

    def _wake(self) -> None:
        self.may_be_observed = self._has_tables


def _nothing() -> None:
    pass
