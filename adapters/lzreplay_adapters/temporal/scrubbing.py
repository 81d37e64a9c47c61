"""A history as it is exported: scrubbed, under another codec, or without what tells of the workers.

Every message of the history is visited, so a payload in a field that a later server adds is not missed.
"""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.enums.v1 import TaskQueueKind
from temporalio.api.failure.v1 import Failure
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.converter import AdvancedJSONEncoder, PayloadCodec

from lzreplay import ReplayUsageError
from lzreplay.adapter import Awaiter, Rewriting, Topic
from lzreplay_adapters.temporal.commands import SYSTEM_ATTRIBUTES, Command, commands_by_event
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
_TRACES_LEFT = Topic("stack_traces_left", "Stack traces that were kept, still encoded by the source's codec")
_JSON = b"json/plain"
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1f\udc80-\udcff]").search


class _Unfit(Exception):
    """Says why a run cannot be scrubbed."""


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
    def stored(self) -> list[Payload]:
        return [self.holder] if isinstance(self.holder, Payload) else list(self.holder.payloads)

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
        self._writer = dataclasses.replace(self._reader, payload_codec=codec)
        # The source's codec never encodes, since one that is a claim check would write to the user's store.
        self._can_encode = bool(codec or not self._reader.payload_codec)
        if rewriting.scrub and not self._can_encode:
            raise ReplayUsageError(
                "--scrub of histories that a codec decodes needs --encrypt-with MODULE:NAME, the codec for "
                "what is written. That may be the source's own, if its encode() stores nothing elsewhere."
            )
        self._never_encoded = never_encoded(config)
        self._left_out = set[str]()
        # The texts of the history at hand that must stay as they are, each with its path.
        self._names: list[tuple[tuple[str, ...], str]] = []
        if rewriting.scrub or rewriting.as_sample:
            self._left_out = _OF_WORKERS | (_OF_CALLERS if rewriting.scrub else set())
        rewriting.not_scrubbed("ids", "the names of types, queues and keys")

    def learn_from(self, stream: str, history: History) -> None:
        """Note what the function takes out of this run, so that its copies in other runs are replaced."""
        history, uncounted = History(deepcopy(history.events)), dataclasses.replace(self._rewriting)
        commands, places = commands_by_event(history), self._all_places(history)
        for place in places:
            with suppress(_Unfit, ReplayUsageError):
                self._read(place, history, commands, self._reader)
                place.after = [self._scrubbed(place, value, stream, uncounted) for value in place.before]
        self._learn([one for one in places if one.after], _family(history))

    def rewritten(self, stream: str, history: History, earlier: History | None) -> History | None:
        """None if the run had to be dropped. The events of an `earlier` export of it stay as they are."""
        try:
            return self._rewritten(stream, History(deepcopy(history.events)), earlier)
        except _Unfit as why:
            self._rewriting.dropped(f"run {stream} ({why})", stream=stream)
            return None

    def _rewritten(self, stream: str, history: History, earlier: History | None) -> History:
        rewriting, inherited = self._rewriting, dict[bytes, list[Payload]]()
        old = self._written_in(earlier, inherited) if earlier else {}
        commands, places = commands_by_event(history), self._all_places(history)
        if not rewriting.scrub:
            places = [
                one for one in places if not one.name and (rewriting.key is not None or one.is_of_failure)
            ]
        if places and not self._can_encode:
            rewriting.notes[_TRACES_LEFT] = {"those of encoded failures. --encrypt-with leaves them out."}
            places = []
        for place in places:
            self._read(place, history, commands, self._reader)
            written = old.get((place.event_id, place.path, place.name))
            scrubbed = (self._scrubbed(place, value, stream, rewriting) for value in place.before)
            place.after = written.pop(0) if written else list(scrubbed)
        self._replace_copies(places, _family(history))
        for place in places:
            if place.name:
                _set_text(place.holder, place.name, place.after[0])
        # A codec is told the ids as they now are.
        commands, length = commands_by_event(history), earlier.settled_length if earlier else 0
        for place in places:
            if not place.name and place.event_id > length:
                with rewriting.guarding(stream, f"event {place.event_id}", "encoding it"):
                    self._write(place, history, commands, inherited)
        return History([*earlier.events[:length], *history.events[length:]]) if earlier else history

    def _written_in(self, export: History, inherited: dict[bytes, list[Payload]]) -> dict[Any, list[Any]]:
        """The values at each place, from which later events get the same replacements."""
        export = History(deepcopy(export.events[: export.settled_length]))
        commands, values = commands_by_event(export), dict[Any, list[Any]]()
        for place in self._all_places(export) if self._can_encode else ():
            self._read(place, export, commands, self._writer)
            values.setdefault((place.event_id, place.path, place.name), []).append(place.before)
            if not place.name and _is_inherited(place):
                inherited.setdefault(_packed(place.payloads), place.stored)
        return values

    def _all_places(self, history: History) -> list[_Place]:
        self._names = []
        return [place for event in history.events for place in self._places(event, event.event_id, ())]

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
                elif name not in _IDS | _TEXTS:
                    self._names.append((inner, value))
            elif isinstance(value, Message):
                yield from self._places(value, event_id, inner)
            elif field.message_type and field.message_type.GetOptions().map_entry:
                for key in sorted(value):
                    self._names.append((inner, key))
                    if isinstance(value[key], str):
                        yield _Place(event_id, inner, value, key)
                    elif not _is_the_sdks(message, name, key):
                        yield from self._places(value[key], event_id, inner)
            elif field.message_type:
                for member in value:
                    yield from self._places(member, event_id, inner)

    def _read(self, place: _Place, history: History, commands: Mapping[int, Command], converter: Any) -> None:
        holder = place.holder
        if place.name:
            place.before = [
                getattr(holder, place.name) if isinstance(holder, Message) else holder[place.name]
            ]
            return
        place.payloads = deepcopy(place.stored)
        try:
            if place.payloads and self._never_encoded.isdisjoint(place.path):
                codec = self._in_context(converter, place, history, commands)
                place.payloads = self._awaiter.call(codec.decode, place.payloads)
            place.before = list(map(self._value_of, place.payloads))
        except Exception:
            raise _Unfit(
                f"event {place.event_id} is undecodable: check --codec and --data-converter"
            ) from None

    def _value_of(self, payload: Payload) -> Any:
        if not payload.data:
            return None
        if payload.metadata.get("encoding") == _JSON:
            return json.loads(payload.data)
        return self._reader.payload_converter.from_payloads([payload])[0]

    def _scrubbed(self, place: _Place, value: Any, stream: str, rewriting: Rewriting) -> Any:
        where = f"event {place.event_id} ({place.path[-1]})"

        def text(given: str) -> str:
            if not isinstance(result := rewriting.scrubbed(given, stream, where), str):
                cause = f"the function returned a {type(result).__name__} for a text"
                raise rewriting.failure(stream, where, cause)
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
        return text(value) if place.name else rewriting.scrubbed(value, stream, where)

    def _learn(self, places: list[_Place], family: str) -> None:
        # The last to be learnt wins, and a replay passes on what the run was given first.
        for place in reversed(places):
            if (
                self._rewriting.removed is not None
                and not place.is_of_failure
                and place.after != place.before
            ):
                self._rewriting.removed.learn(_plain(place.before), _plain(place.after), family)

    def _replace_copies(self, places: list[_Place], family: str) -> None:
        self._learn(places, family)
        if not (removed := self._rewriting.removed):
            return

        def without_copies(place: _Place, value: Any, before: Any, stored: Payload | None) -> Any:
            if not stored or not stored.data or stored.metadata.get("encoding") == _JSON:
                return removed.taken_out_of(value, before, family)
            made = self._payload_of(value, before, stored)
            if (data := removed.taken_out_of(made.data, stored.data, family)) == made.data:
                return value
            if _BINARY(made.data.decode(errors="surrogateescape")):
                raise _Unfit(f"event {place.event_id} has a copy of a scrubbed text within binary data")
            return self._value_of(Payload(metadata=dict(made.metadata), data=data))

        for place in places:
            # The SDK numbers the activities that were given no id.
            if not (place.name == "activity_id" and place.before[0].isdigit()):
                returned, values = place.after, zip_longest(place.after, place.before, place.payloads)
                place.after = [without_copies(place, *each) for each in values]
                if place.after != returned:
                    self._rewriting.notes.setdefault(_COPIES, set()).add(_field(place.path))
        for path, name in self._names:
            if removed.are_in(name, family):
                self._rewriting.copy_left(_field(path))

    def _write(
        self,
        place: _Place,
        history: History,
        commands: Mapping[int, Command],
        inherited: dict[bytes, list[Payload]],
    ) -> None:
        payloads = list(map(self._payload_of, place.after, place.before, place.payloads))
        if payloads and self._never_encoded.isdisjoint(place.path):
            plain = _packed(payloads)
            codec = self._in_context(self._writer, place, history, commands)
            payloads = self._awaiter.call(codec.encode, payloads)
            if _is_inherited(place):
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


def _family(history: History) -> str:
    """The same for a run, for the runs that continue it, and for their children."""
    start = history.start
    owners = start.root_workflow_execution, start.parent_workflow_execution, start
    return next(filter(None, (one.workflow_id for one in owners)), history.run_ids()[-1])


def _field(path: tuple[str, ...]) -> str:
    return ".".join(path[:2]).replace("_event_attributes", "")


def _plain(values: list[Any]) -> list[Any]:
    return [MessageToDict(one) if isinstance(one, Message) else one for one in values]


def _is_inherited(place: _Place) -> bool:
    """The next run inherits these as they are stored, so a copy must not get a nonce of its own."""
    return place.path[0] in _OF_THE_RUN and place.path[1] in ("memo", "upserted_memo", "header")


def _packed(payloads: list[Payload]) -> bytes:
    return Payloads(payloads=payloads).SerializeToString(deterministic=True)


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
