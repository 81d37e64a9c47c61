"""The entry point. Every command imports it, so the SDK is imported only once it is needed."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, TypedDict

from lzreplay.adapter import Adapter, Capture, Claim, Driver, Found, Option, Request, Source, import_extra
from lzreplay_adapters.temporal.claims import holds_histories
from lzreplay_adapters.temporal.subject import discover, names_workflows


class Keywords(TypedDict, total=False):
    query: str
    observe_query: str | Iterable[str]
    namespace: str
    build_id: str
    data_converter: object
    codec: object
    header_codec: bool
    interceptor: object
    plugin: object
    runner: object
    failure_type: object


class TemporalAdapter(Adapter):
    hints = ("temporalio",)
    options = (
        Option("query", "Read the runs on the server that match this list filter."),
        Option(
            "observe_query",
            "Also observe this query. Repeatable.",
            shape="many",
            metavar="NAME",
            observes=True,
        ),
        Option("namespace", "The namespace, if the source does not name one.", metavar="NAME"),
        Option(
            "build_id",
            "Leave out the runs that are pinned to another build.",
            "picking",
            metavar="ID",
        ),
        Option("data_converter", "The worker's DataConverter.", "code"),
        Option("codec", "The worker's PayloadCodec.", "code"),
        Option("header_codec", "The codec applies to headers too.", shape="flag"),
        Option("interceptor", "One of the worker's interceptors. Repeatable.", "code", "many"),
        Option("plugin", "One of the worker's plugins. Repeatable.", "code", "many"),
        Option("runner", "The worker's WorkflowRunner.", "code"),
        Option("failure_type", "An exception class that fails a workflow. Repeatable.", "code", "many"),
    )

    @classmethod
    def claim(cls, request: Request) -> Claim:
        if names_workflows(request.subject):
            return Claim.SUBJECT
        return Claim.SOURCE if holds_histories(request) else Claim.NONE

    @classmethod
    def open(cls, request: Request) -> Source:
        import_extra("temporalio", "temporal")
        from lzreplay_adapters.temporal.source import HistorySource

        return HistorySource(request)

    @classmethod
    def accepts(cls, subject: Any) -> bool:
        return isinstance(subject, ModuleType) or names_workflows(subject)

    @classmethod
    def driver(cls, request: Request, source: Any) -> Driver:
        from lzreplay_adapters.temporal.driver import WorkflowDriver

        return WorkflowDriver(request, source)

    @classmethod
    def discover(cls, modules: Sequence[ModuleType]) -> Iterable[Found]:
        return discover(modules)

    @classmethod
    def capture(cls) -> AbstractContextManager[Capture]:
        from lzreplay_adapters.temporal.capture import capturing

        return capturing()
