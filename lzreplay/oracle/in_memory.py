"""Keep `eventsourcing` applications away from real stores while the corpus runs their commands."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn
from unittest.mock import patch

from eventsourcing.application import Application
from eventsourcing.persistence import ConnectionPool, InfrastructureFactory
from eventsourcing.popo import POPOFactory, POPORecorder

from lzreplay.errors import ReplaySubjectError

# Patches that overlapped in two threads would be undone in the wrong order, and stay for good.
_patching = threading.RLock()

_CONNECTION_REFUSED = (
    "the application tried to open a database, and the corpus never touches a real store. "
    "Take recorders from `self.factory`, and use no application that was built at import."
)


@contextmanager
def in_memory(application_class: type[Application[Any]]) -> Iterator[None]:
    """Give every application built in this block an in-memory store, and refuse database connections.

    Settings would not be enough. A class can fix its own, a command can build a second application,
    and merely opening an application creates tables.
    """
    refusals: list[ReplaySubjectError] = []

    def refuse_connection(*_: object, **__: object) -> NoReturn:
        refusals.append(ReplaySubjectError(_CONNECTION_REFUSED))
        raise refusals[-1]

    with _patching, ExitStack() as patches:
        patches.enter_context(patch.object(InfrastructureFactory, "construct", _factory))
        patches.enter_context(patch.object(application_class, "construct_factory", staticmethod(_factory)))
        for connector in _connectors():
            patches.enter_context(patch.object(connector, "get_connection", refuse_connection))
        try:
            yield
        finally:
            # The application may have caught the refusal, or turned it into a rejection.
            if refusals:
                raise refusals[0]


def require_in_memory(application: Application[Any]) -> None:
    """Catch the stores of other libraries, whose connections `in_memory` does not know."""
    stores = [store for store in (application.events, application.snapshots) if store is not None]
    for recorder in (application.recorder, *(store.recorder for store in stores)):
        if not isinstance(recorder, POPORecorder):
            raise ReplaySubjectError(
                f"{type(application).__name__} builds its own {type(recorder).__name__}, and the corpus "
                "never writes to a real store. Take the recorder from `self.factory`."
            )


def _factory(env: Any = None) -> POPOFactory:
    return POPOFactory(env)


@functools.cache
def _connectors() -> list[type]:
    connectors: list[type] = [ConnectionPool]
    with suppress(ImportError):
        from eventsourcing.postgres import PostgresDatastore

        connectors.append(PostgresDatastore)
    return connectors
