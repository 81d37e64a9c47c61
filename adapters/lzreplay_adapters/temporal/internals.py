"""All that the adapter assumes of temporalio beyond its public API, except the messages of `bridge.py`.

These are private names, the names of loggers and the texts of messages. Each has a test in
tests/temporal/test_internals.py. Importing this module does not import the SDK.
"""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

LOGGERS = [f"temporalio.worker.{name}" for name in ("_workflow", "_workflow_instance", "_replayer")]
# Every workflow answers it, so it reaches the interceptors.
BUILT_IN_QUERY = "__stack_trace"
NO_SUCH_QUERY = "expected but not found"
NO_SUCH_ENCODING = "Unknown payload encoding"
STORAGE_ERROR = "ExternalStorageError"
# The names of the core's markers, each with the key of its details.
LOCAL_ACTIVITY_MARKER, PATCH_MARKER = ("core_local_activity", "data"), ("core_patch", "patch-data")
# Each request of a client passes through the first, and an environment stops its server with the second.
SEND_REQUEST = "temporalio.service", "_BridgeServiceClient", "_rpc_call"
STOP_SERVER = "temporalio.bridge.testing", "EphemeralServer", "shutdown"
# The methods of a running workflow through which each command, task, memo and text of details passes.
RUNTIME_METHODS = "_add_command", "create_task", "workflow_upsert_memo", "workflow_set_current_details"
# Those behind `workflow.patched` and `deprecate_patch`, and those that set a handler as the workflow runs.
PATCH_METHOD = "workflow_patch"
HANDLER_SETTERS = "workflow_set_signal_handler", "workflow_set_update_handler"

_FAILED = ("Failed activation", "Failed handling activation")
_DROPPED = "Failed deserializing signal"


def definition(cls: type) -> Any:
    """What `@workflow.defn` has left on the class, if anything."""
    return getattr(cls, "__temporal_workflow_definition", None)


def config_of(replayer: object) -> Any:
    """The settings that it will use, once the plugins have had their say. They may still be changed."""
    return vars(replayer)["_config"]


def running_workflow() -> Any:
    from temporalio import workflow

    return workflow._Runtime.current()


def proxy_unwrapper() -> Callable[[Any], Any]:
    """A function that takes a value out of the sandbox's proxy, if it is in one."""
    from temporalio.worker.workflow_sandbox._restrictions import RestrictionContext

    return RestrictionContext.unwrap_if_proxied


@dataclass
class Logged:
    """The SDK tells a caller only the text of a failure, but it logs the exception."""

    failure: BaseException | None = None
    # By the text of the log record, which names the signal.
    dropped_signals: dict[str, BaseException] = field(default_factory=dict)

    def add(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if error and str(record.msg).startswith(_FAILED):
            self.failure = self.failure or error
        elif error and str(record.msg).startswith(_DROPPED):
            self.dropped_signals.setdefault(str(record.msg), error)

    def why_dropped(self, signal: str) -> BaseException | None:
        starts = tuple(f"{_DROPPED} input for {signal}{end}" for end in (" on workflow ", ", dropping"))
        return next((why for text, why in self.dropped_signals.items() if text.startswith(starts)), None)


def core_sentence(message: str) -> str:
    """The core's sentence, without the dumps of the failure around it and the event at its end."""
    said = re.search(r'message: "((?:[^"\\]|\\.)*)"', message)
    sentence = (said[1] if said else message).rpartition("Nondeterminism error: ")[2]
    return re.sub(r"(?:this event: |event )?HistoryEvent(?:\(| \{ event_)id: (\d+).*", r"event \1", sentence)


def event_named_in(sentence: str) -> int:
    """The id of the event that one of the core's sentences ends with, or 0."""
    named = re.search(r"event (\d+)$", sentence)
    return int(named[1]) if named else 0


def names_patch(sentence: str, patch_id: object) -> bool:
    return f"change {patch_id}," in sentence
