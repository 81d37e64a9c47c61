"""Read an object that SQLAlchemy maps as the user's code would, whatever happens to be loaded.

What is expired or was never loaded is read through a session of our own, on the connection of the
object's session. Nothing is flushed, and the user's objects and session stay as they were.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from lzreplay._encoding.rules.gaps import note_gap
from lzreplay._encoding.rules.related_rows import TOO_FAR, as_object, has_encoder, reading_rows
from lzreplay._encoding.rules.sqlalchemy_unflushed import (
    foreign_keys_of_a_new_row,
    note_if_unflushed,
    with_unflushed,
)
from lzreplay._encoding.wire.terms import Form, Items, Refusal, StandIn, class_name, unordered

# Reading such a relationship gives a query, or raises.
NEVER_LOADED = ("dynamic", "write_only", "raise", "raise_on_sql")
DELETED = Form(("constant", "<deleted>"))

Refer = Callable[[Any], object]
Attributes = Callable[[Any], dict[str, Any]]


def is_mapped(cls: type) -> bool:
    return "sqlalchemy.orm" in sys.modules and sys.modules["sqlalchemy"].inspect(cls, False) is not None


def relationships(cls: type) -> Any:
    return sys.modules["sqlalchemy"].inspect(cls).relationships


def read_mapped(instance: object, stored: Attributes) -> StandIn | dict[str, Any]:
    """`stored` gives what an object holds itself."""
    state = sys.modules["sqlalchemy"].inspect(instance)
    with reading_rows() as rows:
        reading = rows.readers.setdefault(state.session, _Reading(stored, state.session, rows.exits))
        whole = rows.with_all_related(instance, reading) if state.mapper.relationships else None
        return whole or reading.fields(instance, None)


class _Reading:
    def __init__(self, stored: Attributes, session: Any, exits: ExitStack) -> None:
        self._sa, self._stored, self._session = sys.modules["sqlalchemy"], stored, session
        self._own_sessions: dict[Any, Any] = {}
        self._exits = exits

    def key(self, row: Any) -> Any:
        """Within a session, a row has one object. Objects of other sessions may differ from it."""
        state = self._sa.inspect(row)
        is_ours = state.session in self._own_sessions.values()
        return state.key and (state.key, self._session if is_ours else state.session or id(row))

    def copies(self, row: Any) -> tuple[()]:
        return ()

    def fields(
        self, instance: Any, refer: Refer | None, above: tuple[Any, ...] = (), way_in: Any = None
    ) -> dict[str, Any]:
        """Without `refer`, related rows are followed outwards only.

        `above` then holds the mappers on the way here, and `way_in` is the relationship that led here.
        """
        state = self._sa.inspect(instance)
        mapper = state.mapper
        # A composite is a view of columns.
        views = {*mapper.relationships.keys(), *mapper.composites.keys()}
        found = {name: value for name, value in self._stored(instance).items() if name not in views}
        if missing := [column for column in mapper.column_attrs if column.key not in found]:
            found |= self._columns(instance, state, missing)
        is_repeat = mapper.base_mapper in above
        for relationship in mapper.relationships:
            leads_back = way_in is not None and relationship.key == way_in.back_populates
            # A tree of one class is followed down. Any other way round would walk the whole database.
            goes_on = _goes_down_a_tree(relationship, way_in)
            if leads_back or (is_repeat and not goes_on):
                if relationship.uselist or not leads_back:
                    note_gap(f"{class_name(type(instance))}.{relationship.key} {TOO_FAR}")
                continue
            if relationship.key in state.dict or not state.has_identity or self._can_load(state):
                found[relationship.key] = self._related(
                    state, relationship, refer, (*above, mapper.base_mapper)
                )
            else:
                note_gap(f"{class_name(type(instance))}.{relationship.key}")
        return found

    def _can_load(self, state: Any) -> bool:
        return bool(state.persistent and not state.session.get_bind(state.mapper).dialect.is_async)

    def _columns(self, instance: Any, state: Any, missing: list[Any]) -> dict[str, Any]:
        if not state.has_identity:
            return {column.key: None for column in missing}
        if self._can_load(state):
            row = self._row(state)
            for column in missing:
                if not isinstance(column.expression, self._sa.Column):
                    note_if_unflushed(self._session, state, column.key)
            return {column.key: DELETED if row is None else getattr(row, column.key) for column in missing}
        if state.was_deleted:
            return {column.key: DELETED for column in missing}
        if any(column.key in state.expired_attributes and not column.deferred for column in missing):
            raise Refusal(
                instance,
                "its attributes are expired, and its session is closed or async, so they cannot be read",
                "Make the session with expire_on_commit=False, or query the rows in observe().",
            )
        for column in missing:
            if column.deferred:
                note_gap(f"{class_name(type(instance))}.{column.key}")
        return {column.key: None for column in missing if not column.deferred}

    def _related(self, state: Any, relationship: Any, refer: Refer | None, above: tuple[Any, ...]) -> Any:
        def describe(row: Any) -> Any:
            # The user's own object may have changes that are not flushed yet.
            key = self._sa.inspect(row).key
            row = self._session.identity_map.get(key, row) if key and self._session else row
            if refer:
                return refer(row)
            # No key tells one unsaved row from another, so the encoder must link to it.
            if not key or has_encoder(row):
                return row
            return as_object(row, self.fields(row, None, above, relationship))

        related = self._members(state, relationship)
        if not relationship.uselist:
            return None if related is None else describe(related)
        if isinstance(related, Mapping):
            return {key: describe(row) for key, row in related.items()}
        return (
            unordered(map(describe, related)) if isinstance(related, set) else Items(map(describe, related))
        )

    def _members(self, state: Any, relationship: Any) -> Any:
        name = relationship.key
        is_users = state.session not in self._own_sessions.values()
        if is_users and name in state.dict and relationship.lazy not in ("dynamic", "write_only"):
            return state.dict[name]
        related: Any
        if (row := self._row(state) if self._can_load(state) else None) is None:
            related = (
                (relationship.collection_class or list)()
                if relationship.uselist
                else self._parent_by_key(state, relationship)
            )
        elif relationship.lazy in NEVER_LOADED:
            query = self._sa.select(relationship.entity)
            query = query.where(self._sa.orm.with_parent(row, relationship.class_attribute))
            query = query.order_by(*(relationship.order_by or relationship.mapper.primary_key))
            rows = self._sa.inspect(row).session.scalars(query).unique().all()
            related = list(rows) if relationship.uselist else next(iter(rows), None)
        else:
            related = getattr(row, name)
        return self._once_flushed(state, relationship, row, related)

    def _parent_by_key(self, state: Any, relationship: Any) -> Any:
        """The stored row that the foreign key of a new row names."""
        keys = foreign_keys_of_a_new_row(state, relationship)
        if not keys or state.session.get_bind(relationship.mapper).dialect.is_async:
            return None
        query = self._sa.select(relationship.mapper).where(*(column == value for column, value in keys))
        return self._own_session(state.session, relationship.mapper).scalars(query).first()

    def _once_flushed(self, state: Any, relationship: Any, row: Any, related: Any) -> Any:
        """The user's own read would flush the session first."""
        flushed = partial(with_unflushed, self._session, state, relationship, row)
        if not relationship.uselist:
            rows = flushed([] if related is None else [related])
            return rows[-1] if rows else None
        if not isinstance(related, Mapping):
            rows = flushed(list(related))
            return set(rows) if isinstance(related, set) else rows
        keys = {id(member): key for key, member in related.items()}
        key_of = getattr(related, "keyfunc", None)
        rows = flushed(list(related.values()))
        return {
            keys[id(member)] if id(member) in keys else _new_key(key_of, member, position): member
            for position, member in enumerate(rows)
        }

    def _row(self, state: Any) -> Any:
        """The stored row, as an object of our own session's."""
        if state.session in self._own_sessions.values():
            return state.obj()
        return self._own_session(state.session, state.mapper).get(state.class_, state.identity)

    def _own_session(self, session: Any, mapper: Any) -> Any:
        place = session, session.get_bind(mapper)
        if place not in self._own_sessions:
            connection = self._exits.enter_context(_connection(*place))
            own = self._sa.orm.Session(connection, autoflush=False, join_transaction_mode="rollback_only")
            self._own_sessions[place] = self._exits.enter_context(own)
        return self._own_sessions[place]


def _goes_down_a_tree(relationship: Any, way_in: Any) -> bool:
    return relationship is way_in and relationship.direction.name == "ONETOMANY"


def _new_key(key_of: Any, member: Any, position: int) -> Any:
    """Asking an expired object for its key would load it."""
    can_ask = key_of and not sys.modules["sqlalchemy"].inspect(member).expired_attributes
    return key_of(member) if can_ask else f"<not flushed {position}>"


@contextmanager
def _connection(session: Any, bind: Any) -> Iterator[Any]:
    """The session's own connection, unless asking for that would begin a transaction in it."""
    if session.in_transaction():
        yield session.connection(bind_arguments={"bind": bind})
    elif isinstance(bind, sys.modules["sqlalchemy"].Connection):
        yield bind
    else:
        with bind.connect() as connection:
            yield connection
