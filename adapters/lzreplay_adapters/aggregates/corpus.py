"""An `eventsourcing` application as a corpus engine: its commands are the submissions.

It does not check the application's database, since every run has an in-memory store of its own. Nor
does it hold back other effects: a command that sends mail, or writes with a client of its own, does so.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from eventsourcing.application import Application
from eventsourcing.popo import POPOAggregateRecorder
from eventsourcing.utils import resolve_topic

from lzreplay import ReplaySubjectError, ReplayUsageError
from lzreplay.adapter import Commands
from lzreplay_adapters.aggregates.application import away_from_real_stores
from lzreplay_adapters.aggregates.kinds import refuse_dcb
from lzreplay_adapters.aggregates.library import BaseAggregate

if TYPE_CHECKING:
    from lzreplay.oracle import IdSource

T = TypeVar("T")


@dataclass
class ApplicationEngine:
    """`reasons` maps each exception that refuses a command to its code, or to a function that gives it.

    The actions are the application's own public methods, and `commands`: functions that take the
    application first. `build(config, ids)` makes an application that needs arguments. `status`,
    `achievements` and `terminal` are given the run after its last submission.
    """

    application: type[Application[Any]]
    _: KW_ONLY
    version: str
    reasons: Mapping[type[Exception], str | Callable[[Any], str]]
    commands: Mapping[str, Callable[..., object]] = field(default_factory=dict)
    build: Callable[[Mapping[str, Any], IdSource], Application[Any]] | None = None
    status: Callable[[ApplicationRun], str] | None = None
    achievements: Callable[[ApplicationRun], Iterable[str]] | None = None
    terminal: Callable[[ApplicationRun], object] | None = None

    def __post_init__(self) -> None:
        refuse_dcb(self.application)
        if not (isinstance(self.application, type) and issubclass(self.application, Application)):
            raise ReplayUsageError(f"ApplicationEngine takes an Application class, not {self.application!r}")
        if not isinstance(self.reasons, Mapping):
            raise ReplayUsageError('`reasons` maps exceptions to codes, as in {OverLimit: "over_limit"}')
        if Exception in self.reasons or BaseException in self.reasons:
            raise ReplayUsageError(
                "`reasons` must name domain exceptions, or a crash would pass as a rejection"
            )

    def start(self, config: Mapping[str, Any], version: str, ids: IdSource) -> ApplicationRun:
        with away_from_real_stores(self.application):
            app = self.build(config, ids) if self.build else self.application()
        # The connections of other libraries' stores cannot be refused.
        stores = [store for store in (app.events, app.snapshots) if store is not None]
        for recorder in (app.recorder, *(store.recorder for store in stores)):
            if not isinstance(recorder, POPOAggregateRecorder):
                raise ReplaySubjectError(
                    f"{type(app).__name__} builds its own {type(recorder).__name__}, and the corpus "
                    "never writes to a real store. Take the recorder from `self.factory`."
                )
        return ApplicationRun(self, app)


class ApplicationRun:
    """`results` holds what each accepted submission returned, by index."""

    def __init__(self, engine: ApplicationEngine, app: Any) -> None:
        self._engine, self._commands = engine, Commands(engine.reasons)
        self.app, self.results = app, self._commands.results

    def submit(self, action_id: str, params: Mapping[str, Any]) -> None:
        with away_from_real_stores(self._engine.application):
            self._commands.submit(action_id, params, self._command)

    def aggregates(self, cls: type[T]) -> list[T]:
        """The saved aggregates of a class, in the order of their creation, whatever their ids."""
        if not issubclass(cls, BaseAggregate):
            raise ReplaySubjectError(
                f"aggregates() cannot find a {cls.__name__}, which is no `Aggregate`. "
                "Take its id from `run.results`, and ask `run.app` for it."
            )
        found = []
        for notification in self.app.recorder.select_notifications(1, sys.maxsize):
            # Only the event that creates an aggregate names its class.
            topic = getattr(self.app.mapper.to_domain_event(notification), "originator_topic", None)
            if topic and issubclass(resolve_topic(topic), cls):
                found.append(self.app.repository.get(notification.originator_id))
        return found

    def status(self) -> str:
        return self._ask(self._engine.status, "active")

    def achievements(self) -> Iterable[str]:
        return self._ask(self._engine.achievements, ())

    def terminal(self) -> object:
        return self._ask(self._engine.terminal, None)

    def _ask(self, question: Callable[[ApplicationRun], T] | None, default: T) -> T:
        with away_from_real_stores(self._engine.application):
            answer = question(self) if question else default
            # A generator would run later, outside the guard.
            return cast(T, list(answer)) if isinstance(answer, Iterator) else answer

    def _command(self, action_id: str) -> Callable[..., object]:
        if action_id in self._engine.commands:
            return partial(self._engine.commands[action_id], self.app)
        defined = getattr(type(self.app), action_id, None)
        inherited = defined is getattr(Application, action_id, None)
        if action_id.startswith("_") or inherited or not callable(defined):
            raise AttributeError(f"{type(self.app).__name__} has no command `{action_id}`")
        method: Callable[..., object] = getattr(self.app, action_id)
        return method
