"""Build the user's application with no real store behind it: for its mapper, or to run a corpus's commands.

Building an `Application` writes: it creates tables and files, and its `__init__` may save. That code
must still run, because it may set the cipher or add transcodings, so it is given stores in memory.
"""

from __future__ import annotations

import inspect
import operator
import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, cached_property, partial
from typing import Any, TypeVar
from weakref import WeakSet

from eventsourcing.application import Application
from eventsourcing.persistence import ConnectionPool, InfrastructureFactory
from eventsourcing.sqlite import SQLiteDatastore
from eventsourcing.utils import Environment

from lzreplay import ReplaySubjectError, ReplayUsageError
from lzreplay.adapter import describe_exception, raised_at, set_for_now
from lzreplay_adapters.aggregates.library import BaseInfrastructureFactory, POPOFactory, settings_of

# An object, the name of one of its functions, and what is called in its place.
Swap = tuple[Any, str, Callable[..., Any]]
_Made = TypeVar("_Made")

_BUILT_WITHOUT_INIT: WeakSet[Application[Any]] = WeakSet()
# Patches that overlapped in two threads would be undone in the wrong order, and stay for good.
_ONE_AT_A_TIME = threading.RLock()
_CONNECTION_REFUSED = (
    "the application tried to open a database, and the corpus never touches a real store. "
    "Take recorders from `self.factory`, and use no application that was built at import."
)


class MemoryFactory(POPOFactory):
    @cached_property
    def datastore(self) -> SQLiteDatastore:
        """For an application that keeps tables of its own beside its events."""
        return SQLiteDatastore(":memory:")


def detached(given: object) -> Application[Any]:
    """An instance is used as it is. A class, or a function that makes an instance, is built in memory."""
    if isinstance(given, Application):
        return given
    with _stores_in_memory():
        return build(given, Application, _build_detached)


@contextmanager
def connected_for_reading(app: Application[Any]) -> Iterator[Application[Any]]:
    """Another application like `app`, on the store that its settings name."""
    connect = sqlite3.connect

    def connect_if_there(database: Any, *arguments: Any, **options: Any) -> Any:
        if database not in ("", ":memory:") and not options.get("uri") and not os.path.exists(database):
            raise FileNotFoundError(f"no such file: {database}")
        return connect(database, *arguments, **options)

    # SQLAlchemy connects through `dbapi2`, and would make a database at a mistyped path.
    with (
        swapped([(sqlite3.dbapi2, "connect", connect_if_there)]),
        closing(
            build(type(app), Application, partial(_build_for_reading, settings=settings_of(app)))
        ) as connected,
    ):
        if type(connected.factory) is POPOFactory:
            raise ReplayUsageError(f"the settings of {app.name} name no store: PERSISTENCE_MODULE is not set")
        yield connected


def class_with_settings(app: Application[Any]) -> type:
    """What a worker gets in place of an instance, which cannot be pickled."""
    cls, settings = type(app), own_settings(app)

    def construct_env(self: Application[Any], name: str, env: object = None) -> Environment:
        return Application.construct_env(self, name, settings)

    return type(cls.__name__, (cls,), {"name": app.name, "construct_env": construct_env})


def own_settings(app: Application[Any]) -> dict[str, str]:
    """The application's settings that did not come from the environment."""
    return {key: value for key, value in settings_of(app).items() if os.environ.get(key) != value}


def code_not_run(app: Application[Any]) -> list[str]:
    methods = ["__init__"] if app in _BUILT_WITHOUT_INIT else []
    if app.snapshots and type(app).take_snapshot is not Application.take_snapshot:
        methods.append("take_snapshot")
    return [f"{type(app).__name__}.{method}" for method in methods]


def build(given: Any, kind: type[_Made], build_class: Callable[[Any], object] = operator.call) -> _Made:
    """Call a class or a function of the user's that should make a `kind`."""
    name = getattr(given, "__name__", type(given).__name__)
    try:
        made = build_class(given) if isinstance(given, type) and issubclass(given, kind) else given()
    except (Exception, SystemExit) as error:
        where = f" ({location})" if (location := raised_at(error)) else ""
        raise ReplayUsageError(f"cannot build {name}: {describe_exception(error)}{where}") from error
    if not isinstance(made, kind):
        raise ReplayUsageError(f"{name} is not an eventsourcing {kind.__name__}")
    return made


def _initialise(app: Application[Any]) -> Application[Any]:
    """Run the application's `__init__`, or only the library's if it needs arguments that we lack."""
    needed = [
        parameter.name
        for parameter in inspect.signature(app.__init__).parameters.values()  # type: ignore[misc]
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if not needed:
        type(app).__init__(app)
    elif needed == ["env"]:
        type(app).__init__(app, env={})
    else:
        Application.__init__(app)
        _BUILT_WITHOUT_INIT.add(app)
    return app


def _build_detached(cls: type[Application[Any]]) -> Application[Any]:
    app: Any = object.__new__(cls)
    app.construct_factory = MemoryFactory
    app.construct_recorder = lambda: app.factory.process_recorder()
    app.construct_snapshot_store = partial(_snapshot_store, app)
    return _initialise(app)


def _snapshot_store(app: Application[Any]) -> object:
    """The application's own snapshot store, for its mapper, or the library's if that cannot be built."""
    try:
        return type(app).construct_snapshot_store(app)
    except Exception:
        return Application.construct_snapshot_store(app)


def _build_for_reading(cls: type[Application[Any]], settings: Environment) -> Application[Any]:
    app: Any = object.__new__(cls)

    def construct_factory(env: Environment) -> object:
        env.update(settings | dict.fromkeys(env.create_keys("CREATE_TABLE"), "n"))
        return cls.construct_factory(app, env)

    def construct_event_store() -> object:
        events = cls.construct_event_store(app)
        # What `__init__` saves, such as a first aggregate, is dropped.
        vars(events)["put"] = lambda *_, **__: []
        return events

    app.construct_factory, app.construct_event_store = construct_factory, construct_event_store
    app.take_snapshot = lambda *_, **__: None
    return _initialise(app)


@contextmanager
def _stores_in_memory() -> Iterator[None]:
    """Keep in memory each store that `__init__` opens by itself, as for a second application."""
    connect = sqlite3.connect

    def connect_in_memory(database: object, *arguments: Any, **options: Any) -> Any:
        return connect(":memory:", *arguments, **options)

    def refuse_postgres(*_: object, **__: object) -> None:
        raise RuntimeError("it opens a PostgresDatastore by itself, which could write. Name an instance.")

    swaps: list[Swap] = [(module, "connect", connect_in_memory) for module in (sqlite3, sqlite3.dbapi2)]
    if postgres := sys.modules.get("eventsourcing.postgres"):
        swaps.append((postgres.PostgresDatastore, "__init__", refuse_postgres))
    with swapped([(BaseInfrastructureFactory, "construct", _memory_factory), *swaps]):
        yield


@contextmanager
def away_from_real_stores(cls: type[Application[Any]]) -> Iterator[None]:
    """For commands: each application that is built gets stores in memory, and no open one can connect.

    Settings would not be enough, since a class can fix its own.
    """
    refusals: list[ReplaySubjectError] = []

    def refuse(*_: object, **__: object) -> None:
        refusals.append(ReplaySubjectError(_CONNECTION_REFUSED))
        raise refusals[-1]

    swaps: list[Swap] = [(connector, "get_connection", refuse) for connector in _connectors()]
    swaps += [
        (InfrastructureFactory, "construct", _memory_factory),
        (cls, "construct_factory", _memory_factory),
    ]
    with swapped(swaps, in_this_thread=lambda: True):
        try:
            yield
        finally:
            # The application may have caught the refusal, or turned it into a rejection.
            if refusals:
                raise refusals[0]


@cache
def _connectors() -> list[type]:
    with suppress(ImportError):
        from eventsourcing.postgres import PostgresDatastore

        return [ConnectionPool, PostgresDatastore]
    return [ConnectionPool]


def _memory_factory(_: object, env: Any = None) -> POPOFactory:
    return MemoryFactory(env)


@contextmanager
def swapped(swaps: Iterable[Swap], *, in_this_thread: Callable[[], bool] = bool) -> Iterator[None]:
    """Replace functions within the block. In another thread, only if `in_this_thread` says so.

    That thread may be building a real application, whose events must not end up in memory.
    """
    thread: int | None = threading.get_ident()

    def swap(owner: object, name: str, stand_in: Callable[..., Any]) -> None:
        original = inspect.getattr_static(owner, name)
        function = getattr(original, "__func__", original)

        def either(*arguments: Any, **options: Any) -> Any:
            applies = thread is not None and (threading.get_ident() == thread or in_this_thread())
            return (stand_in if applies else function)(*arguments, **options)

        set_for_now(stack, owner, name, classmethod(either) if isinstance(original, classmethod) else either)

    with _ONE_AT_A_TIME, ExitStack() as stack:
        try:
            for one in swaps:
                swap(*one)
            yield
        finally:
            thread = None  # A module imported meanwhile may have kept `either`.
