"""The adapter's entry point. Every command loads it, so `eventsourcing` is imported only when needed."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, TypedDict

from lzreplay import ReplayUsageError
from lzreplay.adapter import Adapter, Capture, Claim, Driver, Found, Option, Request, Source
from lzreplay_adapters.aggregates.kinds import (
    class_of,
    has_policy,
    is_application,
    is_dcb,
    is_projection,
    is_system,
    refuse_dcb,
)


class Keywords(TypedDict, total=False):
    projector: object
    application: object
    view: object
    events_table: str
    event_log: str | Iterable[str]


class AggregatesAdapter(Adapter):
    hints = ("eventsourcing",)
    makers = ("System",)
    options = (
        Option("projector", "A function that rebuilds immutable aggregates. Repeatable.", "code", "many"),
        Option("application", "Give SUBJECT the whole ordered log of this application's store.", "code"),
        Option("view", "The class of a Projection's view, if it could have several.", "code"),
        Option("events_table", "The event store's table, if its name is not the usual one.", metavar="NAME"),
        Option(
            "event_log",
            "A stream that starts with this event is an EventSourcedLog. Repeatable.",
            shape="many",
            metavar="EVENT",
        ),
    )

    @classmethod
    def claim(cls, request: Request) -> Claim:
        is_ours = "application" in request.options or is_application(request.source) or is_dcb(request.source)
        is_ours = is_ours or _is_replayed_here(request.subject)
        return Claim.SUBJECT if is_ours else Claim.NONE

    @classmethod
    def open(cls, request: Request) -> Source:
        from lzreplay_adapters.aggregates.application import detached
        from lzreplay_adapters.aggregates.followers.leaders import LeaderLog, open_leaders
        from lzreplay_adapters.aggregates.opening import followers_samples, open_store
        from lzreplay_adapters.aggregates.source import AggregateSource, LogSource

        subject, source, options = request.subject, request.source, request.options
        refuse_dcb(subject, source, options.get("application"))
        _check_options(request)
        if is_system(subject) and not _has_leader(request):
            return open_leaders(request)
        follows_log = _runs_followers(request) or (subject is not None and not is_application(subject))
        named = options.get("application", source if follows_log or subject is None else subject)
        # An instance of the named class, or its stand-in, has the settings that the store was written with.
        is_of_named = isinstance(named, type) and named in (type(source), getattr(source, "__base__", None))
        app = detached(source if is_of_named else named)
        # They repeat the aggregates of the leader's own sample.
        without = [] if follows_log or subject is None else followers_samples(source)
        store = open_store(source, app, options.get("events_table"), request.token, without)
        if _runs_followers(request):
            return LeaderLog(app, store, request)
        return (LogSource if follows_log else AggregateSource)(app, store, request)

    @classmethod
    def accepts(cls, subject: Any) -> bool:
        return _is_replayed_here(subject)

    @classmethod
    def driver(cls, request: Request, source: Any) -> Driver:
        from lzreplay_adapters.aggregates.driver import AggregateDriver
        from lzreplay_adapters.aggregates.followers.driver import FollowerDriver

        return (FollowerDriver if _runs_followers(request) else AggregateDriver)(request, source)

    @classmethod
    def discover(cls, modules: Sequence[ModuleType]) -> Iterable[Found]:
        from lzreplay_adapters.aggregates.discovery import discover

        return discover(modules)

    @classmethod
    def capture(cls) -> AbstractContextManager[Capture]:
        from lzreplay_adapters.aggregates.capture import capturing

        return capturing()


def _is_replayed_here(subject: object) -> bool:
    return is_application(subject) or is_projection(subject) or is_system(subject) or is_dcb(subject)


def _runs_followers(request: Request) -> bool:
    """Whether the subject is replayed as a follower. Without a leader, it is an ordinary application."""
    subject = request.subject
    return is_projection(subject) or is_system(subject) or (has_policy(subject) and _has_leader(request))


def _has_leader(request: Request) -> bool:
    """Whether `--application` is given, or the source is an application other than the subject."""
    if "application" in request.options or not is_application(request.source):
        return "application" in request.options
    own = is_application(request.subject) and class_of(request.subject).name == class_of(request.source).name
    return not own


def _check_options(request: Request) -> None:
    subject, given = request.subject, request.options.keys()
    if is_application(subject) and not has_policy(subject) and "application" in given:
        raise ReplayUsageError(
            "--application is for a follower, a projection or a subject with apply(event), "
            "and this subject is an application itself, with no policy"
        )
    if subject is not None and not _is_replayed_here(subject) and given & {"projector", "event_log"}:
        raise ReplayUsageError("--projector and --event-log apply only where the subject is an application")
    if "view" in given and subject is not None and not (is_projection(subject) and isinstance(subject, type)):
        raise ReplayUsageError("--view applies only where the subject is the class of a Projection")
    if is_projection(subject) and not _has_leader(request):
        raise ReplayUsageError("name the application that this projection follows, with --application")
