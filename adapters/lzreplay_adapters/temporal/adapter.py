"""Decide whether a request is Temporal's, without importing the SDK."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from lzreplay.adapter import Adapter, Claim, Driver, Option, Request

if TYPE_CHECKING:
    from lzreplay_adapters.temporal.source import HistorySource

URL_PREFIX = "temporal://"
_HEAD_BYTES = 4096


def as_list(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set | frozenset) else [given]


def definition(cls: type) -> Any:
    """What `@workflow.defn` has left on the class, if anything."""
    return getattr(cls, "__temporal_workflow_definition", None)


def is_workflow(candidate: object) -> bool:
    return isinstance(candidate, type) and definition(candidate) is not None


def names_workflows(subject: object) -> bool:
    return any(map(is_workflow, as_list(subject)))


def starts_like_a_history(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            # Dropping these bytes makes UTF-16 and each spelling of the event's name read alike.
            head = file.read(_HEAD_BYTES).translate(None, b"\0_").lower()
    except OSError:
        return False
    return b'"eventid"' in head and b"workflowexecutionstarted" in head


class Keywords(TypedDict, total=False):
    query: str
    observe_query: str | Iterable[str]
    namespace: str
    data_converter: object
    codec: object
    header_codec: bool
    interceptor: object
    plugin: object
    runner: object
    failure_type: object


class TemporalAdapter(Adapter):
    options = (
        Option("query", "Temporal: read the runs on the server that match this list filter."),
        Option(
            "observe_query", "Temporal: also observe this query. Repeatable.", shape="many", metavar="NAME"
        ),
        Option("namespace", "Temporal: the namespace, if the source does not name one.", metavar="NAME"),
        Option("data_converter", "Temporal: the worker's DataConverter.", "code"),
        Option("codec", "Temporal: the worker's PayloadCodec.", "code"),
        Option("header_codec", "Temporal: the codec applies to headers too.", shape="flag"),
        Option("interceptor", "Temporal: one of the worker's interceptors. Repeatable.", "code", "many"),
        Option("plugin", "Temporal: one of the worker's plugins. Repeatable.", "code", "many"),
        Option("runner", "Temporal: the worker's WorkflowRunner.", "code"),
        Option(
            "failure_type", "Temporal: an exception class that fails a workflow. Repeatable.", "code", "many"
        ),
    )

    @classmethod
    def claim(cls, request: Request) -> Claim:
        if names_workflows(request.subject):
            return Claim.SUBJECT
        return Claim.SOURCE if _holds_histories(request) else Claim.NONE

    @classmethod
    def open(cls, request: Request) -> HistorySource:
        from lzreplay.adapter import import_extra

        import_extra("temporalio", "temporal")
        from lzreplay_adapters.temporal.source import open_source

        return open_source(request)

    @classmethod
    def accepts(cls, subject: Any) -> bool:
        return names_workflows(subject)

    @classmethod
    def driver(cls, request: Request, source: HistorySource) -> Driver:
        from lzreplay_adapters.temporal.driver import WorkflowDriver

        return WorkflowDriver(request, source)


def _holds_histories(request: Request) -> bool:
    source = request.source
    if not isinstance(source, str):
        owners = [type(request.token), *map(type, as_list(source))]
        return any(owner.__module__.startswith(("temporalio.", str(__package__))) for owner in owners)
    if os.path.isdir(source):
        return any(map(starts_like_a_history, Path(source).rglob("*.json")))
    # Reading the head of a pipe would use it up.
    is_json_file = source.lower().endswith(".json") and os.path.isfile(source)
    return source.startswith(URL_PREFIX) or (is_json_file and starts_like_a_history(Path(source)))
