"""A workflow's attributes as cells, without the machinery that runs it."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType, MethodType
from typing import Any

from google.protobuf.message import Message
from temporalio import common, workflow
from temporalio.converter import PayloadConverter
from temporalio.exceptions import FailureError

from lzreplay import ReplayEncodingError
from lzreplay.adapter import UNOBSERVED, Ancestry, Run, StandIn, attributes, observed_attributes
from lzreplay_adapters.temporal.internals import proxy_unwrapper

_unproxied = proxy_unwrapper()

PLAIN = frozenset({str, int, float, bool, bytes, type(None)})
_MACHINERY = (
    *(asyncio.Future, asyncio.Handle, asyncio.AbstractEventLoop, asyncio.TaskGroup, asyncio.Timeout),
    *(asyncio.Lock, asyncio.Semaphore, asyncio.Condition, asyncio.Barrier),
    *(CoroutineType, GeneratorType, AsyncGeneratorType, contextvars.ContextVar, contextvars.Token),
    *(workflow.ExternalWorkflowHandle, workflow.NexusClient, workflow.NexusOperationHandle, workflow.Info),
    *(common.MetricMeter, common.MetricCommon, PayloadConverter),
)
_FAILURE_PARTS = ("message", "type", "details", "non_retryable", "activity_type", "workflow_type", "cause")


class StateReader:
    """`read_message` turns a protobuf message into a value."""

    def __init__(self, run: Run, read_message: Callable[[Message], object]) -> None:
        self._encoder, self._in_version_1, self._read_message = run.encoder, run.version == 1, read_message
        self._label = ""
        self._workflow: object = None
        self._ancestry = Ancestry()
        self._references_back = 0

    def cells(self, instance: object) -> dict[str, object]:
        self._workflow, cells = instance, {}
        for label, value in observed_attributes(instance, self._encoder).items():
            if (cell := self.value(label, value, whole=True)) is not UNOBSERVED:
                cells[label] = cell
        return cells

    def value(self, label: str, value: object, *, whole: bool = False) -> Any:
        self._label, self._ancestry = label, Ancestry()
        return self._value(value, whole=whole)

    def _value(self, value: Any, *, whole: bool = False) -> Any:
        """`value` itself, unless something in it has to be left out or rewritten."""
        if type(value) in PLAIN:
            return value
        value = _unproxied(value)
        cls, ancestry = type(value), self._ancestry
        # A helper often refers back to the workflow, whose state is observed already.
        if value is self._workflow or (self._in_version_1 and id(value) in ancestry.open):
            return UNOBSERVED
        is_inner_function = cls is FunctionType and "<" in value.__qualname__
        if is_inner_function or issubclass(cls, _MACHINERY) or self._encoder.is_machinery(value):
            self._encoder.standpoint.leave_out(value, self._label, whole=whole)
            return UNOBSERVED
        if ancestry.stops_at(value) and not self._in_version_1:
            self._references_back += 1
            return value
        references_back = self._references_back
        ancestry.enter(value)
        try:
            rewritten = self._rewritten(value, cls)
        finally:
            ancestry.leave(value)
        is_on_a_cycle = references_back != self._references_back
        return StandIn(value, rewritten) if is_on_a_cycle and rewritten is not value else rewritten

    def _rewritten(self, value: Any, cls: type) -> Any:
        # A member that refers back has no bytes of its own to sort by.
        references_back, encode = self._references_back, self._encoder.encode
        if issubclass(cls, dict):
            keys = self._members(value.keys())
            members = self._members(value.values())
            if not keys:
                return dict(zip(value, members, strict=True)) if members else value
            pairs = zip(keys, members or value.values(), strict=True)
            return (
                sorted(pairs, key=encode) if references_back == self._references_back else _unordered(pairs)
            )
        if issubclass(cls, list | tuple | deque):
            return self._members(value) or value
        if issubclass(cls, set | frozenset):
            if not (members := self._members(value)):
                return value
            return (
                sorted(members, key=encode)
                if references_back == self._references_back
                else _unordered(members)
            )
        if issubclass(cls, asyncio.Queue):
            return self._members(value._queue) or value
        if issubclass(cls, Message):
            return {value.DESCRIPTOR.full_name: self._read_message(value)}
        if issubclass(cls, FailureError):
            # Its private attributes hold a stack trace, and change with the SDK's version.
            parts = {name: getattr(value, name) for name in _FAILURE_PARTS if hasattr(value, name)}
            own = {name: part for name, part in vars(value).items() if not name.startswith("_")}
            return cls, self._value(parts | own)
        parts = parts_of(value, with_itself=not self._in_version_1)
        members = self._members(parts.values())
        return (cls, dict(zip(parts, members, strict=True))) if members else value

    def _members(self, values: Any) -> list[Any]:
        """The members rewritten, or nothing if none needs to be."""
        if PLAIN.issuperset(map(type, values)):
            return []
        members = list(map(self._value, values))
        return members if any(new is not old for new, old in zip(members, values, strict=True)) else []


def _unordered(members: Iterable[object]) -> set[StandIn]:
    """A stand-in can be in a set, whatever it shows."""
    return {StandIn(object(), member) for member in members}


def parts_of(value: Any, *, with_itself: bool = False) -> dict[str, object]:
    if type(value) is MethodType:
        return {"self": value.__self__, "function": value.__name__}
    if type(value) is partial:
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    try:
        parts = attributes(value)
    except ReplayEncodingError:
        return {}  # The checkpoint will refuse it, with its path.
    # A value that is not made of attributes is its own only part.
    if with_itself and len(parts) > 1:
        return parts
    return {name: part for name, part in parts.items() if part is not value}
