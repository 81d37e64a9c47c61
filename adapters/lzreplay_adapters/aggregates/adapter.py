"""The adapter's entry point. Every command loads it, so `eventsourcing` is imported only when needed."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from types import FunctionType, ModuleType
from typing import Any, TypedDict

from lzreplay import ReplayUsageError
from lzreplay.adapter import Adapter, Capture, Claim, Driver, Found, Option, Request, Source


class Keywords(TypedDict, total=False):
    projector: object
    application: object
    events_table: str
    event_log: str | Iterable[str]


class AggregatesAdapter(Adapter):
    hints = ("eventsourcing",)
    options = (
        Option("projector", "A function that rebuilds immutable aggregates. Repeatable.", "code", "many"),
        Option("application", "Give SUBJECT the whole ordered log of this application's store.", "code"),
        Option("events_table", "The event store's table, if it has not the usual name.", metavar="NAME"),
        Option(
            "event_log",
            "A stream that starts with this event is an EventSourcedLog. Repeatable.",
            shape="many",
            metavar="EVENT",
        ),
    )

    @classmethod
    def claim(cls, request: Request) -> Claim:
        is_ours = "application" in request.options or any(
            map(_is_application, (request.subject, request.source))
        )
        return Claim.SUBJECT if is_ours else Claim.NONE

    @classmethod
    def open(cls, request: Request) -> Source:
        from lzreplay_adapters.aggregates.application import detached
        from lzreplay_adapters.aggregates.opening import open_store
        from lzreplay_adapters.aggregates.source import AggregateSource, LogSource

        subject, source, options = request.subject, request.source, request.options
        follows_log = subject is not None and not _is_application(subject)
        _check_options(request, follows_log)
        named = options.get("application", source if follows_log or subject is None else subject)
        # An instance of the named class, or its stand-in, has the settings that the store was written with.
        is_of_named = isinstance(named, type) and named in (type(source), getattr(source, "__base__", None))
        app = detached(source if is_of_named else named)
        store = open_store(source, app, options.get("events_table"), request.token)
        return (LogSource if follows_log else AggregateSource)(app, store, request)

    @classmethod
    def accepts(cls, subject: Any) -> bool:
        return _is_application(subject)

    @classmethod
    def driver(cls, request: Request, source: Any) -> Driver:
        from lzreplay_adapters.aggregates.driver import AggregateDriver

        return AggregateDriver(request, source)

    @classmethod
    def discover(cls, modules: Sequence[ModuleType]) -> Iterable[Found]:
        from lzreplay_adapters.aggregates.discovery import discover

        return discover(modules)

    @classmethod
    def capture(cls) -> AbstractContextManager[Capture]:
        from lzreplay_adapters.aggregates.capture import capturing

        return capturing()


def _is_application(given: object) -> bool:
    """Whether this is an application's class or instance, or a function annotated as returning one."""
    # Where there is an application, the library has been imported.
    module = sys.modules.get("eventsourcing.application")
    if isinstance(given, FunctionType):
        # From Python 3.14, reading annotations evaluates them.
        with suppress(NameError):
            returned = given.__annotations__.get("return")
            given = given.__globals__.get(returned) if isinstance(returned, str) else returned
    cls = given if isinstance(given, type) else type(given)
    return module is not None and issubclass(cls, module.Application)


def _check_options(request: Request, follows_log: bool) -> None:
    if _is_application(request.subject) and "application" in request.options:
        raise ReplayUsageError(
            "--application is for a subject with apply(event), and this subject is an application itself"
        )
    if follows_log and request.options.keys() & {"projector", "event_log"}:
        raise ReplayUsageError("--projector and --event-log apply only where the subject is an application")
