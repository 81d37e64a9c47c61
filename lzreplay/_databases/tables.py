"""One stream's tables as cells, each under its own name."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from lzreplay._databases.handles import unflushed
from lzreplay._databases.mirror import Mirror, Reader, Shape
from lzreplay._databases.postgres_tables import PostgresReader
from lzreplay._databases.sqlite_tables import IN_USE
from lzreplay._encoding import Encoder
from lzreplay._encoding.cores.tracker import CellTracker
from lzreplay._fingerprint.checkpoints import Changes
from lzreplay._fingerprint.delta import Piece
from lzreplay.errors import ReplayProofError, ReplaySubjectError

if TYPE_CHECKING:
    from lzreplay._databases.run_databases import Databases

UNFLUSHED = "unflushed"


class Host(Protocol):
    """What is needed of the run."""

    encoder: Encoder

    def without_ignored(self, cells: Mapping[str, object]) -> Mapping[str, Any]: ...

    def note(self, topic: str, items: Iterable[str]) -> None: ...


class Tables:
    """Called with a label, it gives the canonical bytes of that cell, whether a table or not."""

    def __init__(
        self, databases: "Databases", run: Host, tracker: CellTracker, value_of: Callable[[str], bytes | None]
    ) -> None:
        self._databases, self._scratch = databases, databases.watch.scratch
        self._run, self._tracker, self._value_of = run, tracker, value_of
        self._postgres: PostgresReader | None = None
        self._mirrors: dict[str, tuple[Reader, Mirror]] = {}
        self._unflushed: Mapping[str, object] = {}
        self._labels: Mapping[str, object] = {}
        # The number of rows in each PostgreSQL table before the first event.
        self._seeded: dict[str, int] = {}
        self.were_seen = False

    def __call__(self, label: str) -> bytes | None:
        if label in self._mirrors:
            return bytes(self._mirrors[label][1].value)
        return (
            self._run.encoder.encode(self._unflushed[label])
            if label in self._unflushed
            else self._value_of(label)
        )

    def edits_of(self, label: str) -> list[Piece] | None:
        return self._mirrors[label][1].value.take_edits() if label in self._mirrors else None

    def added_to(self, changes: Changes, cells: Mapping[str, object]) -> Changes:
        """The changes of the subject's own cells, with those of the tables."""
        self._labels = cells
        with IN_USE:
            self._refresh()
        work = unflushed(list(self._scratch.sessions), self._run.encoder.encode)
        self._unflushed = self._run.without_ignored(
            {self._label(UNFLUSHED, self._mirrors): work} if work else {}
        )
        digests = {label: mirror.digest for label, (_, mirror) in self._mirrors.items()}
        ours = self._tracker.changes({**digests, **self._unflushed})
        return (
            {**ours, **{label: one for label, one in changes.items() if one or label not in ours}}
            if changes
            else ours
        )

    def audit(self) -> None:
        """Read each table from scratch. If a change was missed, the stream is replayed the slow way."""
        with IN_USE:
            self._audit()

    def _audit(self) -> None:
        if self._postgres and self._scratch.schema:
            self._scratch.schema.refuse_strays()
        if not self.were_seen and self._databases.is_held and any(True for _ in self._readers()):
            raise ReplaySubjectError("the subject's database never has a table, so nothing in it was checked")
        for label, (reader, mirror) in self._refresh(releases=False).items():
            fresh = self._mirror(label, reader, mirror.shape)
            fresh.update(reader.rows(mirror.shape, None), None)
            if fresh.digest != mirror.digest:
                self._databases.starts_again = not self._scratch.reads_whole
                self._scratch.reads_whole = True
                raise ReplaySubjectError(f"the table {label} changes between events, so it cannot be checked")
        for reader in {reader for reader, _ in self._mirrors.values()}:
            self._run.note("unobserved", (f"the SQL view {name}" for name in reader.views()))
        for database in self._scratch.sqlite:
            self._scratch.check_updates(database, self._names_in(database.reader))
        if self._postgres and not self._databases.watch.only_reads:
            names = self._names_in(self._postgres)
            self._scratch.check_lookups({name: self._seeded.get(name, 0) for name in names})

    def _names_in(self, database: Reader | None) -> list[str]:
        return [mirror.shape.name for reader, mirror in self._mirrors.values() if reader is database]

    def _readers(self) -> Iterator[Reader]:
        databases, schema = self._databases, self._scratch.schema
        takes_all = databases.is_held or databases.observes_writes()
        for one in self._scratch.sqlite:
            if one.is_state and (one.is_held or takes_all):
                if self._scratch.is_misled(one) and one.start:
                    raise ReplayProofError("the stream must start again")
                yield one.read()
        if schema and (schema.is_held or (takes_all and not databases.watch.only_reads)):
            self._postgres = self._postgres or PostgresReader(
                schema, varies_clock=databases.varies_clock, denied=self._scratch.lookups.denied
            )
            yield self._postgres

    def _refresh(self, *, releases: bool = True) -> dict[str, tuple[Reader, Mirror]]:
        mirrors: dict[str, tuple[Reader, Mirror]] = {}
        # Of two tables with one name, the first to appear keeps it.
        readers = list(self._readers())
        known = [reader for reader, _ in self._mirrors.values()]
        for reader in sorted(readers, key=lambda one: known.index(one) if one in known else len(known)):
            shapes, touched = reader.poll()
            for shape in shapes:
                self.were_seen, label = True, self._label(shape.name, mirrors)
                if shape.name in self._databases.left_out or not self._run.without_ignored({label: None}):
                    continue
                was_touched = bool(touched.get(shape.id, set()) - {None})
                earlier, mirror = self._mirrors.get(label, (None, None))
                if mirror is None or earlier is not reader or mirror.shape != shape:
                    mirror, touched[shape.id] = self._mirror(label, reader, shape), {None}
                self._update(reader, mirror, {None} if self._scratch.reads_whole else touched.get(shape.id))
                mirrors[label] = reader, mirror
                if reader is self._postgres and self._databases.watch.is_building:
                    self._seeded[shape.name] = len(mirror)
                elif reader is self._postgres and (
                    was_touched or len(mirror) > self._seeded.get(shape.name, 0)
                ):
                    self._scratch.lookups.filled.add(shape.name)
            if releases:
                reader.release()
        self._mirrors = mirrors
        return mirrors

    def _update(self, reader: Reader, mirror: Mirror, addresses: set[Hashable] | None) -> None:
        if not addresses:
            return
        if None not in addresses:
            mirror.update(reader.rows(mirror.shape, addresses), addresses)
        if None in addresses or not reader.may_have(mirror.shape, len(mirror)):
            mirror.update(reader.rows(mirror.shape, None), None)

    def _mirror(self, label: str, reader: Reader, shape: Shape) -> Mirror:
        return Mirror(shape, self._run.encoder, partial(self._prune, label), reader.rows_at_start(shape))

    def _prune(self, label: str, rows: object) -> Any:
        return self._run.without_ignored({label: rows})[label]

    def _label(self, name: str, taken: Mapping[str, object]) -> str:
        while name in self._labels or name in taken:
            name = f"table.{name}"
        return name
