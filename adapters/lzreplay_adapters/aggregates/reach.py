"""Say which event types and handlers an application declares, and which of them its streams ran.

No call is traced. The library's rules say what runs for an event of a given class and stored version.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import msgspec
from eventsourcing.application import Application
from eventsourcing.domain import CanInitAggregate
from eventsourcing.utils import resolve_topic

from lzreplay.adapter import NamedCode, Reach, is_user_class, plain_function
from lzreplay_adapters.aggregates.codec import RowEvent
from lzreplay_adapters.aggregates.declarations import Model, classes_of, events_of
from lzreplay_adapters.aggregates.library import decorated_method
from lzreplay_adapters.aggregates.neighbours import declare_neighbours

_UPCASTER = re.compile(r"upcast_v(\d+)_v\d+").fullmatch
_APPLYING = ("mutate", "apply")
_BUILDING = ("__init__", "__post_init__")


class _Version(msgspec.Struct):
    class_version: int = 1


class _SnapshotVersions(_Version):
    state: _Version = msgspec.field(default_factory=_Version)


class Decoding:
    """What one batch has decoded. Nothing more can be learnt from an event whose class is `settled`."""

    def __init__(self, mappers: Iterable[Any], patches: ExitStack) -> None:
        self.settled: set[type] = set()
        # The classes of the events that were applied, and of those known only by their topics.
        self.classes: set[type] = set()
        self.met: set[type] = set()
        # The lowest stored version of each class of event, and of each aggregate in a snapshot.
        self._oldest: dict[type, int] = {}
        self._transcodings: dict[type, bool] = {}
        # The aggregates of which a snapshot was read.
        self._snapshotted: set[type] = set()
        self.watch(mappers, patches)

    def watch(self, mappers: Iterable[Any], patches: ExitStack) -> None:
        for mapper in mappers:
            for transcoding in getattr(getattr(mapper, "transcoder", None), "names", {}).values():
                if is_user_class(type(transcoding)):
                    self._watch(transcoding, patches)

    def add(self, entry: RowEvent, cls: type) -> None:
        self.classes.add(cls)
        is_versioned = getattr(cls, "class_version", 1) != 1
        if not is_versioned or self._lower(cls, _stored(entry, _Version).class_version) <= 1:
            self.settled.add(cls)

    def add_stored(self, entry: RowEvent) -> None:
        """For an event that others decode, or whose upcaster may have raised."""
        with suppress(Exception):
            cls: type = resolve_topic(entry.payload[2])
            self._lower(cls, _stored(entry, _Version).class_version)
            self.met.add(cls)

    def add_snapshots(self, entries: Callable[[], Iterable[RowEvent]], aggregate: type) -> None:
        versioned = [aggregate, getattr(aggregate, "Snapshot", None)]
        if aggregate not in self._snapshotted or any(
            getattr(one, "class_version", 1) != 1 for one in versioned
        ):
            for entry in entries():
                self._snapshotted.add(aggregate)
                self.add_stored(entry)
                self._lower(aggregate, _stored(entry, _SnapshotVersions).state.class_version)

    def declare(self, reach: Reach, classes: Iterable[type]) -> None:
        """Declare the transcodings, and the upcasters of these classes."""
        for cls, ran in self._transcodings.items():
            reach.declare_handler(getattr(cls, "decode", None), ran=ran)
            reach.declare_class(cls, used=ran)
        for cls in {*classes, *self._oldest}:
            for name in filter(_UPCASTER, dir(cls)):
                start, oldest = int(name[len("upcast_v") :].partition("_")[0]), self._oldest.get(cls)
                ran = oldest is not None and oldest <= start < getattr(cls, "class_version", 1)
                _declare_chain(reach, cls, name, ran=ran)

    def declare_classes(self, reach: Reach, model: Model, apps: Iterable[type]) -> None:
        """Declare what stored events and snapshots are read into, and what sets up their reading."""
        for app in apps:
            reach.declare_class(app, attribute="register_transcodings", used=all(self._transcodings.values()))
        met = self.classes | self.met
        for cls in {*model.events, *_snapshot_classes(model), *met}:
            reach.declare_class(cls, used=cls in met)
        for cls in model.aggregates:
            reach.declare_class(cls, attribute="class_version", used=cls in self._snapshotted)

    def _lower(self, cls: type, version: int) -> int:
        oldest = self._oldest[cls] = min(version, self._oldest.get(cls, version))
        return oldest

    def _watch(self, transcoding: Any, patches: ExitStack) -> None:
        decode, cls = transcoding.decode, type(transcoding)
        self._transcodings.setdefault(cls, False)

        def noting(data: Any) -> Any:
            self._transcodings[cls] = True
            vars(transcoding).pop("decode", None)
            return decode(data)

        if vars(transcoding).setdefault("decode", noting) is noting:
            patches.callback(vars(transcoding).pop, "decode", None)


class AggregateReach(Decoding):
    """What one batch of an application's streams has run."""

    def __init__(self, app: Application[Any], projectors: Sequence[Any], patches: ExitStack) -> None:
        super().__init__([app.mapper, *([app.snapshots.mapper] if app.snapshots else [])], patches)
        self._app, self._given = app, projectors
        self._projectors = [*projectors, *(app.snapshotting_projectors or {}).values()]
        # The topic of each aggregate that an event has built, and the class of each that was rebuilt.
        self.created: set[str] = set()
        self.rebuilt: dict[type, Any] = {}
        self._replay_code(self._model()).forget_calls()

    def declare_all(self, reach: Reach) -> None:
        model, created = self._model(), set(self._created_classes())
        met = self.classes | self.met
        for cls in set(model.event_types()) - {type(self._app).snapshot_class, *_snapshot_classes(model)}:
            is_seen = any(one.__name__ == cls.__name__ and issubclass(one, cls) for one in met)
            reach.declare_event_type(cls.__qualname__, seen=is_seen)
        self.declare_classes(reach, model, [type(self._app)])
        declare_aggregates(reach, model, self.classes, {*created, *self.rebuilt})
        declare_neighbours(reach, type(self._app), model.aggregates)
        # They are tried in order, until one fits.
        fitted = [at + 1 for at, one in enumerate(self._projectors) if one in self.rebuilt.values()]
        for at, projector in enumerate(self._projectors):
            reach.declare_handler(projector, ran=at < max([len(self._given), *fitted]))
        self.declare(reach, [*model.events, *model.aggregates, *_snapshot_classes(model)])
        self._replay_code(model).declare(reach)
        snapshots = _snapshot_classes(model) if self._app.snapshots else []
        reach.declare_code(*(getattr(cls, name, None) for cls in snapshots for name in ("take", "mutate")))

    def _created_classes(self) -> Iterator[type]:
        for topic in self.created:
            with suppress(Exception):
                yield resolve_topic(topic)

    def _model(self) -> Model:
        met = {*self.classes, *self.met, *self.rebuilt, *self._created_classes()}
        return Model(classes_of(type(self._app), self._projectors, met))

    def _replay_code(self, model: Model) -> NamedCode:
        methods = [
            (cls, method)
            for cls in model.aggregates
            for event in events_of(cls)
            if (method := decorated_method(event))
        ]
        bound = [method.__get__(cls) for cls, method in methods]
        upcasters = {
            name for cls in (*model.events, *model.aggregates) for name in filter(_UPCASTER, dir(cls))
        }
        roots = [*bound, *model.events, *model.aggregates, *_snapshot_classes(model), *self._projectors]
        return NamedCode([*roots, *self._transcodings], [*_APPLYING, *upcasters, "decode"])


def declare_aggregates(
    reach: Reach, model: Model, applied: Collection[type], built: Collection[type]
) -> None:
    """Declare the aggregates and their handlers, given the classes of event that were `applied`."""
    for cls in model.events:
        reach.declare_handler(decorated_method(cls), ran=cls in applied)
        for name in _APPLYING:
            _declare_chain(reach, cls, name, ran=cls in applied)
    for cls in model.aggregates:
        reach.declare_class(cls, used=cls in built)
        if any(issubclass(event, CanInitAggregate) for event in events_of(cls)):
            for name in _BUILDING:
                _declare_chain(reach, cls, name, ran=cls in built)


def _snapshot_classes(model: Model) -> list[type]:
    return [cls for one in model.aggregates if isinstance(cls := getattr(one, "Snapshot", None), type)]


def _declare_chain(reach: Reach, cls: type, name: str, *, ran: bool) -> None:
    """Declare a method, and each that it overrides and goes on to call."""
    for base in cls.__mro__:
        if member := vars(base).get(name):
            member = getattr(member, "decorated_func", member)
            reach.declare_handler(member, ran=ran)
            code = getattr(plain_function(member), "__code__", None)
            if not code or name not in code.co_names:
                return


def _stored(entry: RowEvent, versions: Any) -> Any:
    for decode in (msgspec.json.decode, msgspec.msgpack.decode):
        with suppress(msgspec.DecodeError, UnicodeError):
            return decode(entry.payload[3], type=versions)
    return versions()
