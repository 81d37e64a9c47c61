"""A history as it is exported: scrubbed, under another codec, or without what tells of the workers.

Every message of the history is visited, so a payload in a field that a later server adds is not missed.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.enums.v1 import TaskQueueKind
from temporalio.api.failure.v1 import Failure
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.converter import AdvancedJSONEncoder, PayloadCodec

from lzreplay.adapter import Awaiter, Rewriting, Topic
from lzreplay_adapters.temporal.commands import SYSTEM_ATTRIBUTES, Command, commands_by_event
from lzreplay_adapters.temporal.copies import RemovedTexts
from lzreplay_adapters.temporal.history import History
from lzreplay_adapters.temporal.internals import LOCAL_ACTIVITY_MARKER, PATCH_MARKER
from lzreplay_adapters.temporal.payloads import codec_in_context, never_encoded, unwritable_storage

# The names of the fields that are left out, that hold what somebody wrote, and that hold a chosen id.
_OF_WORKERS = {"identity", "stack_trace", "principal", "worker_queue"}
_OF_CALLERS = {"completion_callbacks", "attached_completion_callbacks", "links"}
_TEXTS = {"message", "reason", "cause", "control", "fairness_key"}
_IDS = {"workflow_id", "activity_id", "update_id", "protocol_instance_id", "inbound_update_id"}
_IDS |= {"accepted_request_message_id", "rejected_request_message_id"}
_OF_THE_RUN = {
    f"workflow_{event}_event_attributes"
    for event in ("execution_started", "properties_modified", "execution_continued_as_new")
}
_COPIES = Topic("copies_replaced", "Copies of scrubbed texts were replaced in", weakens_pass=False)
_JSON = b"json/plain"


class _Undecodable(Exception):
    pass


@dataclass
class _Place:
    """Where a history holds data: `holder` is a payload or a list of them, or else has the text `name`.

    `before` has the decoded values, and `after` those to store.
    """

    event_id: int
    path: tuple[str, ...]
    holder: Any
    name: str = ""
    payloads: list[Payload] = dataclasses.field(default_factory=list)
    before: list[Any] = dataclasses.field(default_factory=list)
    after: list[Any] = dataclasses.field(default_factory=list)

    @property
    def is_of_failure(self) -> bool:
        """Whether it is a failure's message and stack trace, moved into a payload for the codec."""
        return self.path[-1] == "encoded_attributes"


class HistoryScrubber:
    def __init__(
        self, config: Mapping[str, Any], codec: PayloadCodec | None, rewriting: Rewriting, awaiter: Awaiter
    ) -> None:
        """`config` is the Replayer's, and `codec` takes the place of the one that it has."""
        self._rewriting, self._awaiter, self._namespace = rewriting, awaiter, config["namespace"]
        self._reader = unwritable_storage(config["data_converter"])
        self._writer = dataclasses.replace(self._reader, payload_codec=codec) if codec else self._reader
        self._never_encoded = never_encoded(config)
        self._left_out = set[str]()
        if rewriting.scrub or rewriting.as_sample:
            self._left_out = _OF_WORKERS | (_OF_CALLERS if rewriting.scrub else set())
        rewriting.not_scrubbed("ids", "the names of types, queues and keys")

    def rewritten(self, stream: str, history: History) -> History | None:
        """None if the run had to be dropped."""
        history, rewriting = History(deepcopy(history.events)), self._rewriting
        places = [place for event in history.events for place in self._places(event, event.event_id, ())]
        if not rewriting.scrub:
            places = [
                one for one in places if not one.name and (rewriting.key is not None or one.is_of_failure)
            ]
        commands = commands_by_event(history)
        for place in places:
            try:
                self._read(place, history, commands)
            except _Undecodable:
                why = f"event {place.event_id} is undecodable: check --codec and --data-converter"
                rewriting.dropped(f"run {stream} ({why})", stream=stream)
                return None
            place.after = [self._scrubbed(place, value, stream) for value in place.before]
        self._replace_copies(places)
        for place in places:
            if place.name:
                _set_text(place.holder, place.name, place.after[0])
        # A codec is told the ids as they now are.
        commands, inherited = commands_by_event(history), dict[bytes, list[Payload]]()
        for place in places:
            if not place.name:
                with rewriting.guarding(stream, f"event {place.event_id}", "encoding it"):
                    self._write(place, history, commands, inherited)
        return history

    def _places(self, message: Any, event_id: int, path: tuple[str, ...]) -> Iterator[_Place]:
        """Find each place within the message, and clear the fields that are left out."""
        if isinstance(message, Payload | Payloads):
            yield _Place(event_id, path, message)
            return
        if (
            self._left_out
            and isinstance(message, TaskQueue)
            and message.kind == TaskQueueKind.TASK_QUEUE_KIND_STICKY
        ):
            message.name = "sticky"  # It is named after its worker.
        for field, value in message.ListFields():
            name, inner = field.name, (*path, field.name)
            if name in self._left_out:
                message.ClearField(name)
            elif isinstance(value, str):
                is_stand_in = isinstance(message, Failure) and message.HasField("encoded_attributes")
                if name in _TEXTS | _IDS and not (is_stand_in and value == "Encoded failure"):
                    yield _Place(event_id, inner, message, name)
            elif isinstance(value, Message):
                yield from self._places(value, event_id, inner)
            elif field.message_type and field.message_type.GetOptions().map_entry:
                for key in sorted(value):
                    if isinstance(value[key], str):
                        yield _Place(event_id, inner, value, key)
                    elif not _is_the_sdks(message, name, key):
                        yield from self._places(value[key], event_id, inner)
            elif field.message_type:
                for member in value:
                    yield from self._places(member, event_id, inner)

    def _read(self, place: _Place, history: History, commands: Mapping[int, Command]) -> None:
        holder = place.holder
        if place.name:
            place.before = [
                getattr(holder, place.name) if isinstance(holder, Message) else holder[place.name]
            ]
            return
        place.payloads = deepcopy([holder] if isinstance(holder, Payload) else list(holder.payloads))
        try:
            if place.payloads and self._never_encoded.isdisjoint(place.path):
                codec = self._in_context(self._reader, place, history, commands)
                place.payloads = self._awaiter.call(codec.decode, place.payloads)
            place.before = list(map(self._value_of, place.payloads))
        except Exception:
            raise _Undecodable from None

    def _value_of(self, payload: Payload) -> Any:
        if not payload.data:
            return None
        if payload.metadata.get("encoding") == _JSON:
            return json.loads(payload.data)
        return self._reader.payload_converter.from_payloads([payload])[0]

    def _scrubbed(self, place: _Place, value: Any, stream: str) -> Any:
        where = f"event {place.event_id} ({place.path[-1]})"

        def text(given: str) -> str:
            if not isinstance(result := self._rewriting.scrubbed(given, stream, where), str):
                cause = f"the function returned a {type(result).__name__} for a text"
                raise self._rewriting.failure(stream, where, cause)
            return result

        if value is None or place.path[-1] in _IDS:
            return value
        if place.is_of_failure and isinstance(value, dict) and value.keys() == {"message", "stack_trace"}:
            return {
                "message": text(value["message"]),
                "stack_trace": "" if self._left_out else value["stack_trace"],
            }
        if place.is_of_failure and isinstance(value, dict):
            value = {key: one for key, one in value.items() if key not in self._left_out}
        return text(value) if place.name else self._rewriting.scrubbed(value, stream, where)

    def _replace_copies(self, places: list[_Place]) -> None:
        removed = RemovedTexts()
        for place in places:
            if not place.is_of_failure:
                removed.learn(place.before, place.after)
        for place in places:
            # The SDK numbers the activities that were given no id.
            if not (place.name == "activity_id" and place.before[0].isdigit()):
                returned, place.after = place.after, removed.taken_out_of(place.after, place.before)
                if place.after != returned:
                    field = ".".join(place.path[:2]).replace("_event_attributes", "")
                    self._rewriting.notes.setdefault(_COPIES, set()).add(field)

    def _write(
        self,
        place: _Place,
        history: History,
        commands: Mapping[int, Command],
        inherited: dict[bytes, list[Payload]],
    ) -> None:
        payloads = list(map(self._payload_of, place.after, place.before, place.payloads))
        if payloads and self._never_encoded.isdisjoint(place.path):
            plain = Payloads(payloads=payloads).SerializeToString(deterministic=True)
            codec = self._in_context(self._writer, place, history, commands)
            payloads = self._awaiter.call(codec.encode, payloads)
            if place.path[0] in _OF_THE_RUN and place.path[1] in ("memo", "upserted_memo", "header"):
                # The next run inherits these as they are stored, so a copy must not get a nonce of its own.
                payloads = inherited.setdefault(plain, payloads)
        is_one = isinstance(place.holder, Payload)
        place.holder.CopyFrom(payloads[0] if is_one else Payloads(payloads=payloads))

    def _payload_of(self, value: Any, before: Any, stored: Payload) -> Payload:
        if not stored.data or not (self._rewriting.scrub or value != before):
            return stored
        if stored.metadata.get("encoding") != _JSON:
            made: Payload = self._reader.payload_converter.to_payloads([value])[0]
            return made
        data = json.dumps(value, cls=AdvancedJSONEncoder, separators=(",", ":")).encode()
        return Payload(metadata=dict(stored.metadata), data=data)

    def _in_context(
        self, converter: Any, place: _Place, history: History, commands: Mapping[int, Command]
    ) -> Any:
        command = commands.get(place.event_id)
        if place.path[0] == "user_metadata":
            # The SDK encodes a summary as that of the workflow which wrote it. A child's is its parent's.
            parent = history.start.parent_workflow_execution.workflow_id if place.event_id == 1 else ""
            command = Command("child", fields={"workflow_id": parent}) if parent else None
        return codec_in_context(converter, self._namespace, history.start, command)


def _is_the_sdks(message: Any, name: str, key: str) -> bool:
    """Whether this entry of a map is one that the SDK or the server wrote for itself, and a replay needs."""
    if name == "indexed_fields":
        return key.startswith(SYSTEM_ATTRIBUTES)
    return (getattr(message, "marker_name", ""), key) in (LOCAL_ACTIVITY_MARKER, PATCH_MARKER)


def _set_text(holder: Any, name: str, text: str) -> None:
    if isinstance(holder, Message):
        setattr(holder, name, text)
    else:
        holder[name] = text
