"""What a relationship of SQLAlchemy's would hold once its session is flushed, found without flushing."""

import sys
from typing import Any

from lzreplay._encoding.rules.gaps import note_gap
from lzreplay._encoding.wire.terms import class_name


def with_unflushed(
    session: Any, state: Any, relationship: Any, stored_row: Any, rows: list[Any]
) -> list[Any]:
    """`rows` are those that the database relates to `stored_row`, which is None if it has no such row."""
    sa = sys.modules["sqlalchemy"]
    leaving: list[Any] = []
    joining: list[Any] = []
    if session and stored_row is not None:
        leaving, joining = _moved_in_the_session(session, state, relationship, stored_row, rows)
    if relationship.uselist:
        # A back reference can add to a collection that is not loaded, or take from it.
        history = _history(state, relationship.key)
        leaving += history.deleted
        joining = [*history.added, *(row for row in joining if not _is_among(row, history.sum()))]
    left, held = ({sa.inspect(row).key for row in some} for some in (leaving, rows))
    held -= left
    staying = [row for row in rows if sa.inspect(row).key not in left]
    return staying + [row for row in joining if sa.inspect(row).key not in held]


def note_if_unflushed(session: Any, state: Any, name: str) -> None:
    """For an attribute whose query any change in the session could affect."""
    if session and (session.new or session.deleted or session.dirty):
        _note(state, name)


def foreign_keys_of_a_new_row(state: Any, relationship: Any) -> list[tuple[Any, Any]]:
    """Each column of the parent's with the value that was given for it, or nothing if any is missing."""
    if not (
        state.pending and relationship.direction.name == "MANYTOONE" and _joins_by_keys_alone(relationship)
    ):
        return []
    keys = [(remote, _value(state.obj(), local)) for local, remote in relationship.local_remote_pairs]
    return [] if any(value is None for _, value in keys) else keys


def _moved_in_the_session(
    session: Any, state: Any, relationship: Any, stored_row: Any, rows: list[Any]
) -> tuple[list[Any], list[Any]]:
    sa = sys.modules["sqlalchemy"]
    target, pairs = relationship.mapper.class_, relationship.local_remote_pairs
    unflushed = [*session.new, *session.dirty]
    changed = [row for row in unflushed if isinstance(row, target)]
    leaving = [row for row in session.deleted if isinstance(row, target)]
    joining: list[Any] = []
    if not unflushed and not session.deleted:
        return [], []
    if not _joins_by_keys_alone(relationship):
        links = (sa.inspect(row).mapper.local_table for row in (*unflushed, *session.deleted))
        if changed or any(table is relationship.secondary for table in links):
            _note(state, relationship.key)
    elif relationship.direction.name == "MANYTOONE":
        is_repointed = any(_assigned(state, local) for local, _ in pairs)
        is_set = all(_value(stored_row, local) is not None for local, _ in pairs)
        if is_repointed or (changed and is_set and not rows):
            _note(state, relationship.key)
    else:
        for row in changed:
            keys = [(_assigned(sa.inspect(row), remote), local, remote) for local, remote in pairs]
            if any(assigned for assigned, _, _ in keys):
                belongs = all(
                    (assigned[0] if assigned else _value(row, remote)) == _value(stored_row, local)
                    for assigned, local, remote in keys
                )
                (joining if belongs else leaving).append(row)
    return leaving, joining


def _joins_by_keys_alone(relationship: Any) -> bool:
    sql = sys.modules["sqlalchemy.sql"]
    parts = sql.visitors.iterate(relationship.primaryjoin)
    operators = [part.operator for part in parts if isinstance(part, sql.expression.BinaryExpression)]
    equalities = [sql.operators.eq] * len(relationship.local_remote_pairs)
    return relationship.secondary is None and operators == equalities


def _assigned(state: Any, column: Any) -> list[Any]:
    """The value that a flush would give a key column, in a list that is empty if it would give none."""
    for relationship in state.mapper.relationships:
        if relationship.direction.name == "MANYTOONE" and not relationship.viewonly:
            for local, remote in relationship.local_remote_pairs:
                if local is column and (parents := _history(state, relationship.key).added):
                    return [None if parents[0] is None else _value(parents[0], remote)]
    return list(_history(state, state.mapper.get_property_by_column(column).key).added)


def _value(row: Any, column: Any) -> Any:
    """It loads nothing, so an expired object gives only its primary key."""
    state = sys.modules["sqlalchemy"].inspect(row)
    name = state.mapper.get_property_by_column(column).key
    key_names = (state.mapper.get_property_by_column(part).key for part in state.mapper.primary_key)
    return state.dict.get(name, dict(zip(key_names, state.identity or (), strict=False)).get(name))


def _history(state: Any, name: str) -> Any:
    orm = sys.modules["sqlalchemy.orm"]
    flags = orm.PassiveFlag.PASSIVE_NO_INITIALIZE | orm.PassiveFlag.INCLUDE_PENDING_MUTATIONS
    return orm.attributes.get_history(state.obj(), name, flags)


def _is_among(row: Any, rows: list[Any]) -> bool:
    return any(row is other for other in rows)


def _note(state: Any, name: str) -> None:
    note_gap(f"{class_name(state.class_)}.{name} (its changes that are not flushed)")
