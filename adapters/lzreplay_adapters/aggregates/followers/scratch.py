"""The stores that followers get in place of their own, whatever their settings say."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec
from eventsourcing.application import Application
from eventsourcing.persistence import EventStore, InfrastructureFactory, Notification, StoredEvent
from eventsourcing.popo import POPOAggregateRecorder, POPOProcessRecorder
from eventsourcing.utils import Environment, resolve_topic

from lzreplay import ReplaySubjectError
from lzreplay.adapter import DerivedInputs, Run, set_for_now
from lzreplay_adapters.aggregates.application import MemoryFactory, Swap, swapped
from lzreplay_adapters.aggregates.followers.views import POPO, POSTGRES, SQLALCHEMY, SQLITE, module_of
from lzreplay_adapters.aggregates.kinds import is_librarys
from lzreplay_adapters.aggregates.stores import stream_id

_THREADS_LEFT = "threads_that_may_have_work_left"
# What one call stored, and the keywords that were passed along to the recorder.
Stored = tuple[Any, Sequence[Any], dict[str, Any]]


class Scratch:
    """Until `stack` closes, each application that is built gets a store of ours, and no other is written.

    `logs` holds each leader's events so far, for a leader that has a policy or is looked up in one.
    `stored` gathers the new events, whose stamps are put right first.
    """

    def __init__(
        self,
        stack: ExitStack,
        run: Run,
        classes: Iterable[type],
        leaders: Collection[str],
        inputs: DerivedInputs,
    ) -> None:
        self._stack, self._run, self._inputs = stack, run, inputs
        self._put, self._construct = EventStore.put, InfrastructureFactory.construct
        self._datastores: list[object] = []
        self.logs = {name: LogSoFar() for name in leaders}
        self.stored: list[Stored] = []
        run.databases.only_read_others()
        swaps: list[Swap] = [(cls, "construct_factory", self.factory) for cls in classes]
        swaps += [(InfrastructureFactory, "construct", self.factory), (EventStore, "put", self._store)]
        stack.enter_context(swapped(swaps, in_this_thread=inputs.is_our_thread))
        # By id, settings and the names among them in which the environment has no say.
        self._fixed: dict[int, tuple[Environment, set[str]]] = {}
        if run.plan.purpose == "prove":
            self._let_settings_vary()

    def _let_settings_vary(self) -> None:
        construct = Application.construct_env

        def construct_env(app: Application[Any], name: str, env: Any = None) -> Environment:
            return self._fix(construct(app, name, env), env or ())

        def is_fixed(settings: Environment, key: str) -> bool:
            _, names = self._fixed.get(id(settings), (None, set()))
            return not names.isdisjoint(settings.create_keys(key))

        set_for_now(self._stack, Application, "construct_env", construct_env)
        self._inputs.read_through(self._stack, Environment, is_fixed)

    def _fix(self, settings: Environment, names: Iterable[str]) -> Environment:
        self._fixed[id(settings)] = settings, set(names)
        return settings

    def factory(self, _: object, env: Any = None) -> Any:
        env = env if isinstance(env, Environment) else Environment("", env)
        custom = env.name not in self.logs and _custom_factory(env)
        return self.opened(env, module_of(custom), custom) if custom else _Factory(env, self)

    def opened(self, env: Environment, module: str | None, factory_class: Any = None) -> Any:
        """A factory of that persistence module, on a scratch database."""
        settings = {"PERSISTENCE_MODULE": module, "CREATE_TABLE": "y"}
        if module == SQLITE:
            settings["SQLITE_DBNAME"] = str(self._run.databases.sqlite_file())
        elif module == SQLALCHEMY:
            settings["SQLALCHEMY_URL"] = f"sqlite:///{self._run.databases.sqlite_file()}"
            for name in ("SCHEMA", "SCOPED_SESSION_TOPIC", "CONNECTION_CREATOR_TOPIC"):
                settings[f"SQLALCHEMY_{name}"] = None
        elif module == POSTGRES:
            settings |= {
                f"POSTGRES_{name.upper()}": one for name, one in self._run.databases.postgres().items()
            }
            settings |= {"POSTGRES_GET_PASSWORD_TOPIC": "", "POSTGRES_POOL_SIZE": "1"}
            self._stack.callback(self._forget_the_pools_threads)
        ours: Any = {key: value for name, value in settings.items() for key in env.create_keys(name)}
        kept = {key: value for key, value in {**env, **ours}.items() if value is not None}
        factory = (factory_class or self._construct)(self._fix(Environment(env.name, kept), ours))
        self._stack.callback(factory.close)
        self._datastores.append(getattr(factory, "datastore", factory))
        for prefix in ("stored", env.name.lower()):
            self._run.databases.leave_out(f"{prefix}_events")
            self._run.databases.leave_out(f"{prefix}_snapshots")
        for table in ("tracking", "notification_tracking", f"{env.name.lower()}_tracking"):
            self._run.databases.leave_out(table)
        return factory

    def _forget_the_pools_threads(self) -> None:
        """They only keep connections ready, and have stopped by now."""
        threads = self._run.notes.pop(_THREADS_LEFT, set())
        self._run.note(_THREADS_LEFT, threads - {"ConnectionPool.worker", "Scheduler.run"})

    def _store(self, store: EventStore[Any], domain_events: Sequence[Any], **keywords: Any) -> Any:
        recorder = store.recorder
        is_ours = getattr(recorder, "datastore", None) in self._datastores
        if not is_ours and not isinstance(recorder, POPOAggregateRecorder):
            raise ReplaySubjectError(
                f"the follower tried to save events with a {type(recorder).__name__} on a real store, which "
                "is never written. Take recorders from `self.factory`, and build applications in `__init__`."
            )
        self._restamp(domain_events)
        keywords = self._inputs.with_stamps_put_right(keywords)
        recordings = self._put(store, domain_events, **keywords)
        keywords.pop("tracking", None)
        self.stored.append((store, recordings, keywords))
        return recordings

    def _restamp(self, events: Sequence[Any]) -> None:
        for event in events:
            stamp = getattr(event, "timestamp", None)
            if isinstance(stamp, datetime) and (derived := self._inputs.restamped(stamp)) != stamp:
                _overwrite(event, "timestamp", derived)
        for event in events if self._run.plan.purpose == "prove" else ():
            for name, value in self._run.encoder.attributes(event).items():
                if (right := self._inputs.with_stamps_put_right(value)) is not value:
                    _overwrite(event, name, right)


def _overwrite(event: Any, name: str, value: object) -> None:
    is_struct = isinstance(event, msgspec.Struct)
    (msgspec.structs.force_setattr if is_struct else object.__setattr__)(event, name, value)


class LogSoFar(POPOProcessRecorder):
    """A leader's recorder. What the replay saves to it stands only until the log has what really followed."""

    def __init__(self) -> None:
        super().__init__()
        # Some versions of the library read a UUID as text without dashes, and leave it to the mapper.
        self._streams: dict[str, dict[int, StoredEvent]] = {}

    def extend(self, notification: Notification) -> None:
        self._keep(notification)
        super().insert_events([notification])

    def insert_events(self, stored_events: Sequence[Any], **_: Any) -> list[int]:
        for event in stored_events:
            self._keep(event)
        return [0] * len(stored_events)

    def select_events(
        self, originator_id: Any, *, gt: Any = None, lte: Any = None, desc: bool = False, limit: Any = None
    ) -> Any:
        stream = self._streams.get(stream_id(str(originator_id)), {})
        versions = (one for one in stream if (gt is None or one > gt) and (lte is None or one <= lte))
        return [stream[version] for version in sorted(versions, reverse=desc)[:limit]]

    def _keep(self, event: StoredEvent) -> None:
        self._streams.setdefault(stream_id(str(event.originator_id)), {})[event.originator_version] = event


class _Factory(MemoryFactory):
    """Keeps events in memory, and opens a scratch database only for a recorder that needs one."""

    def __init__(self, env: Environment, scratch: Scratch) -> None:
        super().__init__(env)
        self._scratch = scratch
        self._opened: dict[str | None, Any] = {}

    @cached_property
    def datastore(self) -> Any:
        named = (self.env.get("PERSISTENCE_MODULE") or "").partition(":")[0]
        return self._of(
            next((one for one in (POSTGRES, SQLALCHEMY) if named.startswith(one)), SQLITE)
        ).datastore

    def application_recorder(self) -> Any:
        return self._scratch.logs.get(self.env.name) or super().application_recorder()

    def process_recorder(self) -> Any:
        if log := self._scratch.logs.get(self.env.name):
            return log
        cls = (
            resolve_topic(topic) if (topic := self.env.get("PROCESS_RECORDER_TOPIC")) else POPOProcessRecorder
        )
        return cls() if module_of(cls) in (POPO, None) else self._of(module_of(cls)).process_recorder()

    def tracking_recorder(self, tracking_recorder_class: Any = None) -> Any:
        topic = self.env.get("TRACKING_RECORDER_TOPIC") or f"{POPO}:POPOTrackingRecorder"
        cls = tracking_recorder_class or resolve_topic(topic)
        return cls() if module_of(cls) in (POPO, None) else self._of(module_of(cls)).tracking_recorder(cls)

    def _of(self, module: str | None) -> Any:
        if module not in self._opened:
            self._opened[module] = self._scratch.opened(self.env, module)
        return self._opened[module]


def _custom_factory(env: Environment) -> type | None:
    """The user's own may choose recorders and mappers, so it is used if it can take our database."""
    topic = env.get("PERSISTENCE_MODULE")
    if not topic or topic.startswith("eventsourcing"):
        return None
    named = resolve_topic(topic)
    classes = (one for one in [named, *vars(named).values()] if isinstance(one, type))
    factories = (cls for cls in classes if InfrastructureFactory in cls.__mro__ and not is_librarys(cls))
    return next((cls for cls in factories if module_of(cls)), None)
