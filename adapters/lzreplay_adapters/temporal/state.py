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
        # Set while a value with a cycle is read: the objects that are yet to be rewritten.
        self._pending: list[object] | None = None

    def cells(self, instance: object) -> dict[str, object]:
        self._workflow, cells = instance, {}
        for label, value in observed_attributes(instance, self._encoder).items():
            if (cell := self.value(label, value, whole=True)) is not UNOBSERVED:
                cells[label] = cell
        return cells

    def value(self, label: str, value: object, *, whole: bool = False) -> Any:
        self._label, self._ancestry = label, Ancestry()
        try:
            return self._value(value, whole=whole)
        except Ancestry.NoTree:
            found = self._with_cycles(_unproxied(value))
            return StandIn.for_cycles(lambda: found)

    def _with_cycles(self, root: object) -> tuple[object, dict[int, tuple[object, object]]]:
        """Each object is rewritten once, by itself. The encoder puts that in its place."""
        self._pending, seen = [root], {}
        try:
            while self._pending:
                if id(value := self._pending.pop()) not in seen:
                    seen[id(value)] = value, self._rewritten(value, type(value))
        finally:
            self._pending = None
        return root, {key: pair for key, pair in seen.items() if pair[0] is not pair[1]}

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
        if self._pending is not None:
            self._pending.append(value)
            return value
        if ancestry.stops_at(value) and not self._in_version_1:
            raise Ancestry.NoTree
        ancestry.enter(value)
        try:
            return self._rewritten(value, cls)
        finally:
            ancestry.leave(value)

    def _rewritten(self, value: Any, cls: type) -> Any:
        if issubclass(cls, dict):
            keys = self._members(value.keys())
            members = self._members(value.values())
            if not keys:
                return dict(zip(value, members, strict=True)) if members else value
            return self._unordered(zip(keys, members or value.values(), strict=True))
        if issubclass(cls, list | tuple | deque):
            return self._members(value) or value
        if issubclass(cls, set | frozenset):
            return self._unordered(members) if (members := self._members(value)) else value
        if issubclass(cls, asyncio.Queue):
            return self._members(value._queue) or value
        if issubclass(cls, Message):
            return {value.DESCRIPTOR.full_name: self._read_message(value)}
        if issubclass(cls, FailureError):
            # Its private attributes hold a stack trace, and change with the SDK's version.
            parts = {name: getattr(value, name) for name in _FAILURE_PARTS if hasattr(value, name)}
            own = {name: part for name, part in vars(value).items() if not name.startswith("_")}
            return cls, self._value(parts | own)
        if self._pending is not None and (form := self._encoder.object_form(value)):
            # Unlike the pair below, it keeps the class's name and attributes in the path of a link.
            form[2].update({name: self._value(part) for name, part in form[2].items()})
            return form
        parts = parts_of(value, with_itself=not self._in_version_1)
        members = self._members(parts.values())
        return (cls, dict(zip(parts, members, strict=True))) if members else value

    def _members(self, values: Any) -> list[Any]:
        """The members rewritten, or nothing if none needs to be."""
        if PLAIN.issuperset(map(type, values)):
            return []
        members = list(map(self._value, values))
        return members if any(new is not old for new, old in zip(members, values, strict=True)) else []

    def _unordered(self, members: Iterable[object]) -> object:
        """A member on a cycle has no bytes of its own to sort by, but its stand-in can be in a set."""
        if self._pending is None:
            return sorted(members, key=self._encoder.encode)
        return set(map(StandIn, members))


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
