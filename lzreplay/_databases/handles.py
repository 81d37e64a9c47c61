"""The objects through which a subject holds a database, and SQLAlchemy's pools and sessions."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from lzreplay._databases.hooks import watch_over_caller
from lzreplay._encoding.rules.handles import IS_HANDLE

# What leads from a handle towards its engine or its connection.
_WRAPPED = ("sync_session", "sync_engine", "session_factory", "engine", "connection", "_connection")


def ends_of(handle: Any) -> Iterator[Any]:
    """The engines, and the connections and pools of drivers, that a handle leads to."""
    sqlalchemy, orm = sys.modules.get("sqlalchemy"), sys.modules.get("sqlalchemy.orm")
    if sqlalchemy and isinstance(handle, sqlalchemy.MetaData | sqlalchemy.Table):
        return
    inner: list[object]
    if orm and isinstance(handle, orm.Session):
        inner = [handle.bind, *getattr(handle, "binds", {}).values()]
    elif hasattr(handle, "kw"):
        inner = [handle.kw.get("bind"), *(handle.kw.get("binds") or {}).values()]
    else:
        found = (getattr(handle, name, None) for name in _WRAPPED)
        inner = [one for one in found if IS_HANDLE[type(one)] and one is not handle][:1]
        if not inner:
            yield handle
    for one in filter(None, inner):
        yield from ends_of(one)


def unflushed(sessions: Iterable[Any], encode: Callable[[object], bytes]) -> dict[str, list[object]]:
    """What sessions have yet to write. To flush it would change what the subject does next."""
    work: dict[str, list[object]] = {"new": [], "changed": [], "deleted": []}
    for session in sessions:
        work["new"] += session.new
        work["changed"] += filter(session.is_modified, session.dirty)
        work["deleted"] += session.deleted
    return {name: sorted(objects, key=encode) for name, objects in work.items() if objects}


def listen_to_pools(stack: ExitStack, sqlalchemy: ModuleType) -> None:
    def check_out(connection: object, record: object, _: object) -> None:
        if (watch := watch_over_caller()) and not watch.scratch.accepts(connection, record):
            # The pool then connects again.
            raise sqlalchemy.exc.DisconnectionError("this connection was opened outside the replay")

    _listen(stack, sqlalchemy.Pool, "checkout", check_out)


def listen_to_sessions(stack: ExitStack, orm: ModuleType) -> None:
    def begin(session: object, _: object) -> None:
        if (watch := watch_over_caller()) and not watch.is_importing:
            watch.scratch.sessions.add(session)

    _listen(stack, orm.Session, "after_transaction_create", begin)


def _listen(stack: ExitStack, target: type, name: str, function: Callable[..., None]) -> None:
    event = sys.modules["sqlalchemy.event"]
    event.listen(target, name, function)
    stack.callback(event.remove, target, name, function)
