"""Give each event of a leader's log to its followers, and what they emit to theirs."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from inspect import getattr_static
from types import FrameType, SimpleNamespace
from typing import Any

from eventsourcing.application import Application
from eventsourcing.persistence import Notification

from lzreplay import ReplayUsageError
from lzreplay.adapter import Cells, DerivedInputs, Driver, NamedCode, Reach, Request, Run, Topic, class_name
from lzreplay_adapters.aggregates.application import own_settings
from lzreplay_adapters.aggregates.declarations import Model, classes_of, events_of, is_event
from lzreplay_adapters.aggregates.followers.advice import POLICY_NOT_RUN, reference
from lzreplay_adapters.aggregates.followers.leaders import LeaderLog, MergedLogs, system_of, time_of
from lzreplay_adapters.aggregates.followers.members import Member, library_attributes, maker_of
from lzreplay_adapters.aggregates.followers.observing import Emissions
from lzreplay_adapters.aggregates.followers.ownership import reached_from
from lzreplay_adapters.aggregates.followers.scratch import Scratch
from lzreplay_adapters.aggregates.followers.views import view_classes
from lzreplay_adapters.aggregates.kinds import class_of, is_projection, is_system
from lzreplay_adapters.aggregates.reach import Decoding, declare_aggregates

# The method through which the library makes ids, and which a class may override.
_ID_HOOK = "create_id"
_POLICIES = ("policy", "process_event")
_SPELT = Topic("ids_not_varied", "Lines that read a new id as text, which was not varied", weakens_pass=False)
_NOT_RUN = Topic("followers_not_run", "These followers were not given the events of these leaders")
_NOT_READ = Topic("stores_not_read", "Stores that match no leader, and were not read", weakens_pass=False)
_OTHER_VIEWS = Topic("views_not_run", "Other views, which --view would check")

# A leader's name, its mapper, one of its events, and that event's time.
_Delivery = tuple[str, Any, Notification, datetime | None]


class FollowerDriver(Driver):
    """A lone follower is replayed as a system of one, with no name in its labels."""

    formats = ("eventsourcing",)
    source: LeaderLog | MergedLogs

    def __init__(self, request: Request, source: LeaderLog | MergedLogs) -> None:
        super().__init__(request, source)
        self.is_system, self.notes = is_system(self.subject), dict[str, list[str]]()
        subjects, self.follows = self._of_system() if self.is_system else self._alone()
        view = None
        if is_projection(self.subject) and isinstance(self.subject, type):
            view, *others = view_classes(self.subject, request.options.get("view"))
            self.notes[_OTHER_VIEWS] = list(map(reference, others))
        settings = {key: one for log in source.leaders.values() for key, one in _given_to(log.app).items()}
        self.builders = {name: maker_of(subject, settings, view) for name, subject in subjects.items()}
        self._followers = list(map(class_of, subjects.values()))
        self.notes[POLICY_NOT_RUN.done] = list(map(reference, self._followers))
        self.classes = [cls for cls in self._followers if issubclass(cls, Application)]
        for cls in self.classes:
            library_attributes(cls)  # It builds an application, which must not count as the subject's doing.

    def start(self) -> None:
        self.decoding, self._code = Decoding((), ExitStack()), NamedCode(self._followers, _POLICIES)
        self._code.forget_calls()
        # The classes of the events that the followers have made.
        self.emitted = set[type]()

    def declare(self, reach: Reach) -> None:
        events, met = list(filter(is_event, self._code.dispatched_types())), self.decoding.met
        for cls in events:
            reach.declare_event_type(cls.__qualname__, seen=any(issubclass(one, cls) for one in met))
        self.decoding.declare(reach, events)
        leading = {one for log in self.source.leaders.values() for one in classes_of(type(log.app), (), ())}
        self.decoding.declare_classes(reach, Model({*leading, *events}), self.classes)
        self._declare_own_aggregates(reach, leading)
        self._code.declare(reach)
        reach.declare_code(
            *(getattr_static(cls, name, None) for cls in self._followers for name in _POLICIES)
        )

    def _declare_own_aggregates(self, reach: Reach, leading: set[type]) -> None:
        """Those that the policies name, other than the ones whose events they are only given."""
        named = {cls for cls in self._code.classes if events_of(cls)}
        built = {cls for cls in named if self.emitted.intersection(events_of(cls))}
        given = self.decoding.met | self._code.dispatched_types()
        own = built | {cls for cls in named - leading if given.isdisjoint(events_of(cls))}
        declare_aggregates(reach, Model(own), self.emitted, built)
        for cls in Model(own).events:
            reach.declare_class(cls, used=cls in self.emitted)

    def replay(self, run: Run) -> None:
        run.facts.type = class_name(class_of(self.subject))
        for topic, items in self.notes.items():
            run.note(topic, items)
        with ExitStack() as stack:
            replay = _Replay(stack, run, self)
            run.follow(replay.build, replay.apply, replay.observe)
            for member in replay.members.values():
                run.note("unobserved", member.unobserved(is_subject=not self.is_system))

    def _alone(self) -> tuple[dict[str, Any], Mapping[str, Sequence[str]]]:
        name = class_of(self.subject).name
        if name in self.source.leaders and not is_projection(self.subject):
            raise ReplayUsageError(f"--application names {name} itself. Name the one that it follows.")
        return {name: self.subject}, {name: list(self.source.leaders)}

    def _of_system(self) -> tuple[dict[str, Any], Mapping[str, Sequence[str]]]:
        system, reached = system_of(self.subject), list(self.source.leaders)
        if strangers := set(reached).difference(system.leaders):
            raise ReplayUsageError(
                f"no follower follows {min(strangers)}. The leaders are {', '.join(system.leaders)}."
            )
        reached += [name for name in reached_from(system, reached) if name not in reached]
        self.notes[_NOT_READ] = list(self.source.strays)
        running = {name: system.get_app_cls(name) for one in reached for name in system.leads.get(one, ())}
        self.notes[_NOT_RUN] = [f"{name} after {one}" for one, name in system.edges if one not in reached]
        return running, {name: system.follows[name] for name in running}


class _Replay:
    def __init__(self, stack: ExitStack, run: Run, driver: FollowerDriver) -> None:
        self._stack, self._run, self._driver = stack, run, driver
        self._inputs = DerivedInputs(stack, _purpose, varied=run.plan.purpose == "prove")
        self._scratch = Scratch(stack, run, driver.classes, driver.source.leaders, self._inputs)
        stack.callback(run.note, _SPELT, self._inputs.ids_spelt_at)
        # The follower that last ran, and the time of its event.
        self._latest: tuple[str, datetime | None] = ("", None)
        self.members: dict[str, Member] = {}
        self._due: deque[_Delivery] = deque()
        self._count = 0

    def build(self) -> object:
        driver, projectors = self._driver, self._driver.request.options.get("projector", ())
        for name, make in driver.builders.items():
            self._move_to(name, name if driver.is_system else "")
            follower = make()
            keeps_events = isinstance(follower, Application)
            if keeps_events:
                self._stack.callback(follower.close)
            if keeps_events and name in driver.source.leaders:
                follower.snapshots = None
            emissions = Emissions(self._run, follower if keeps_events else None, projectors)
            self.members[name] = Member(self._run, follower, driver.follows[name], emissions)
            # A projection has no mappers, and is given what its leader's has decoded.
            leading = {leader: log.app.mapper for leader, log in driver.source.leaders.items()}
            driver.decoding.watch(getattr(follower, "mappers", leading).values(), self._stack)
            self._take_emitted()
        self._deliver()
        self._run.beyond_cells = {
            f"{name}.aggregates": member.emissions.aggregates for name, member in self.members.items()
        }
        followers = {name: member.follower for name, member in self.members.items()}
        return SimpleNamespace(**followers) if driver.is_system else follower

    def apply(self, _: object, event: Any) -> None:
        if self._count % self._run.stride == 0:
            for member in self.members.values():
                member.emissions.begin_interval()
        self._count += 1
        log, entry = self._driver.source.stored(event)
        self._driver.decoding.add_stored(entry)
        notification = log.notification(entry)
        self._scratch.logs[log.app.name].extend(notification)
        self._due.append((log.app.name, log.app.mapper, notification, time_of(log, entry)))
        self._deliver()

    def observe(self, subject: object) -> Cells:
        self._deliver()
        cells: dict[str, object] = {}
        for name, member in self.members.items():
            prefix = f"{name}." if self._driver.is_system else ""
            cells |= {prefix + label: value for label, value in member.cells().items()}
        return self._run.encoder.cells_from(subject, self._inputs.with_stamps_put_right(cells))

    def _deliver(self) -> None:
        # A thread may have saved since its policy returned.
        self._take_emitted()
        while self._due:
            leader, mapper, notification, time = self._due.popleft()
            for name, member in self.members.items():
                if leader in self._driver.follows[name]:
                    # Not the event's position, which differs between two stores of the same events.
                    seed = f"{notification.originator_id} {notification.originator_version}"
                    self._move_to(name, f"{leader} {name} {seed}" if self._driver.is_system else seed, time)
                    member.receive(leader, mapper, notification)
                    self._take_emitted()

    def _take_emitted(self) -> None:
        # An aggregate that reads the clock or makes an id as it is rebuilt has a hidden input.
        self._inputs.rest()
        latest, time = self._latest
        while self._scratch.stored:
            store, recordings, keywords = self._scratch.stored.pop(0)
            owner = next((name for name, one in self.members.items() if one.emissions.is_own(store)), None)
            self.members[owner or latest].emissions.add(store, recordings, keywords)
            self._driver.emitted.update(type(one.domain_event) for one in recordings)
            # A leader's store has the events that its policy really made, so these go no further.
            if owner and owner not in self._driver.source.leaders:
                self._driver.decoding.met.update(type(one.domain_event) for one in recordings)
                self._due += ((owner, store.mapper, one.notification, time) for one in recordings)

    def _move_to(self, name: str, seed: str, time: datetime | None = None) -> None:
        self._latest, now = (name, time), self._inputs.move_to(seed, time)
        if self._run.plan.purpose != "prove":
            self._run.databases.set_clock(now)


def _purpose(frame: FrameType | None) -> str | None:
    """What a draw or a reading of the clock is for, if it is for an id."""
    module = frame and frame.f_globals.get("__name__")
    while frame and frame.f_globals is not globals():
        if frame.f_code.co_name == _ID_HOOK:
            return _ID_HOOK
        frame = frame.f_back
    return "uuid" if module == "uuid" else None


def _given_to(leader: Application[Any]) -> dict[str, str]:
    """The settings that an instance was built with, as against those of its class and of the environment."""
    cls = type(leader)
    given = {key: value for key, value in own_settings(leader).items() if cls.env.get(key) != value}
    if cls.is_snapshotting_enabled or cls.snapshotting_intervals:
        given.pop("IS_SNAPSHOTTING_ENABLED", None)
    return given
