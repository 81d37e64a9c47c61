"""One follower in a replay: how it is built, how it is given an event, and what it holds."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from types import MethodType
from typing import Any, cast

from eventsourcing import persistence
from eventsourcing.application import Application, EventSourcedLog, LocalNotificationLog, Repository
from eventsourcing.persistence import InfrastructureFactory, Mapper, Notification, Tracking
from eventsourcing.utils import Environment

from lzreplay import ReplayEncodingError
from lzreplay.adapter import Encoder, Run, check_factory
from lzreplay_adapters.aggregates.application import class_with_settings, detached
from lzreplay_adapters.aggregates.followers.observing import Emissions
from lzreplay_adapters.aggregates.followers.scratch import LogSoFar
from lzreplay_adapters.aggregates.followers.views import POPO, module_of
from lzreplay_adapters.aggregates.kinds import is_follower, is_librarys, is_projection
from lzreplay_adapters.aggregates.state import unobserved_members

_RECORDERS = (persistence.AggregateRecorder, getattr(persistence, "TrackingRecorder", ()))
_PLUMBING = (
    Application,
    LocalNotificationLog,
    EventSourcedLog,
    Repository,
    InfrastructureFactory,
    persistence.EventStore,
    Mapper,
)


def maker_of(subject: Any, settings: Mapping[str, str], view: Any) -> Any:
    """What builds a new follower. As under a runner, it gets the `settings` that its leader was given."""
    if isinstance(subject, Application):
        subject = class_with_settings(subject)
    if view:
        check_factory(partial(subject, view=None))
        env = partial(Environment, subject.name)
        return lambda: subject(
            view=InfrastructureFactory.construct(env({**os.environ, **settings})).tracking_recorder(view)
        )
    if isinstance(subject, type) and not is_projection(subject):
        parameters = inspect.signature(subject).parameters.values()
        if any(one.name == "env" or (settings and one.kind is one.VAR_KEYWORD) for one in parameters):
            subject = partial(subject, env=dict(settings))
    check_factory(subject)
    return subject


class _Feed:
    """Stands for a leader's recorder, with only the event that is due."""

    due: Sequence[Notification] = ()

    def select_notifications(self, topics: Sequence[str] = (), **_: object) -> Sequence[Notification]:
        due, self.due = self.due, ()
        return [one for one in due if not topics or one.topic in topics]


class Member:
    def __init__(self, run: Run, follower: Any, leaders: Sequence[str], emissions: Emissions) -> None:
        self.follower, self.emissions, self._run = follower, emissions, run
        self._feed = _Feed()
        log = LocalNotificationLog(cast(Any, self._feed), sys.maxsize)
        views = ((name, one) for name, one in vars(follower).items() if _is_users_and_on_a_database(one))
        self._sql_views = {name.lstrip("_"): _ChangedAttributes(view, run) for name, view in views}
        if is_follower(follower):
            for name in leaders:
                follower.follow(name, log)

    def receive(self, leader: str, mapper: Mapper[Any], notification: Notification) -> None:
        """Do as the library's runners do. Only a `Follower` decodes events with a mapper of its own."""
        follower = self.follower
        if is_follower(follower):
            self._feed.due = [notification]
            follower.pull_and_process(leader)
        elif not follower.topics or notification.topic in follower.topics:
            follower.process_event(mapper.to_domain_event(notification), Tracking(leader, notification.id))

    def unobserved(self, *, is_subject: bool) -> Iterator[str]:
        """The properties and class attributes of the follower and of its views."""
        if not hasattr(self.follower, "observe"):
            yield from unobserved_members(self.follower, self._run, is_subject=is_subject)
        for _, view in self._views_in_memory():
            yield from unobserved_members(view, self._run, is_subject=False)

    def _views_in_memory(self) -> Iterator[tuple[str, object]]:
        for name, value in vars(self.follower).items():
            if isinstance(value, _RECORDERS) and _is_users_and_in_memory(type(value)):
                yield name.lstrip("_"), value

    def cells(self) -> dict[str, object]:
        cells, encoder = self.emissions.cells(), self._run.encoder
        for name, view in self._views_in_memory():
            cells |= {f"{name}.{label}": one for label, one in _own_attributes(view, encoder).items()}
        for name, changed in self._sql_views.items():
            cells |= {f"{name}.{label}": one for label, one in changed.cells().items()}
        if observe := getattr(self.follower, "observe", None):
            return {**cells, **observe()}
        own = _own_attributes(self.follower, encoder)
        return cells | {name: _unbound(one) for name, one in own.items() if not _is_plumbing(one)}


class _ChangedAttributes:
    """Those of a SQL view that events have changed. The rest are set-up, and may name scratch places."""

    def __init__(self, view: object, run: Run) -> None:
        self._view, self._run = view, run
        self._unchanged = {name: self._encoded(one) for name, one in self._attributes().items()}

    def cells(self) -> dict[str, object]:
        attributes = self._attributes()
        for name, before in list(self._unchanged.items()):
            if (now := self._encoded(attributes.get(name))) != before:
                del self._unchanged[name]
            elif now is None:
                self._run.note("unobserved", [f"{type(self._view).__name__}.{name}"])
        return {name: one for name, one in attributes.items() if name not in self._unchanged}

    def _attributes(self) -> dict[str, object]:
        attributes = self._run.encoder.attributes(self._view)
        return {name: one for name, one in attributes.items() if not _is_plumbing(one)}

    def _encoded(self, value: object) -> bytes | None:
        with suppress(ReplayEncodingError):
            return self._run.encoder.encode(value)
        return None


def _is_users_and_on_a_database(value: object) -> bool:
    return (
        isinstance(value, _RECORDERS)
        and module_of(type(value)) not in (POPO, None)
        and not is_librarys(type(value))
    )


def _unbound(value: Any) -> object:
    """A handler, or a table of them, would bring along the whole application that it is bound to."""
    if isinstance(value, MethodType) and _is_plumbing(value.__self__):
        return value.__func__
    if type(value) is dict and isinstance(next(iter(value.values()), None), MethodType):
        return {key: _unbound(one) for key, one in value.items()}
    return value


def _is_plumbing(value: object) -> bool:
    return isinstance(value, (*_PLUMBING, *_RECORDERS)) or (
        is_librarys(type(value)) and type(value).__name__.endswith("Datastore")
    )


def _is_users_and_in_memory(recorder: type) -> bool:
    return module_of(recorder) in (POPO, None) and not is_librarys(recorder) and recorder is not LogSoFar


def _own_attributes(holder: object, encoder: Encoder) -> dict[str, object]:
    librarys = library_attributes(type(holder))
    return {name: one for name, one in encoder.attributes(holder).items() if name not in librarys}


def library_attributes(cls: type) -> frozenset[str]:
    return _attributes_of_bare(tuple(base for base in cls.__mro__ if is_librarys(base)))


@cache
def _attributes_of_bare(bases: tuple[type, ...]) -> frozenset[str]:
    """The names that the library's classes set, which are learnt from an instance that has no others."""
    bare: Any = type("Bare", bases, {})
    bare.__abstractmethods__ = frozenset()
    if issubclass(bare, Application):
        return frozenset(vars(detached(bare)))
    return frozenset(vars(bare(None) if is_projection(bare) else bare()))
