"""A workflow's attributes as cells, without the machinery that runs it."""

import asyncio
import contextvars
import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType, MethodType
from typing import Any

from google.protobuf.message import Message
from temporalio import common, workflow
from temporalio.converter import PayloadConverter
from temporalio.exceptions import FailureError

from lzreplay import ReplayEncodingError, canonical_bytes
from lzreplay.adapter import attributes
from lzreplay_adapters.temporal.internals import proxy_unwrapper

LEFT_OUT = "<unobserved>"
_unproxied = proxy_unwrapper()

PLAIN = frozenset({str, int, float, bool, bytes, type(None)})
_MACHINERY = (
    *(asyncio.Future, asyncio.Handle, asyncio.AbstractEventLoop, asyncio.TaskGroup, asyncio.Timeout),
    *(asyncio.Lock, asyncio.Semaphore, asyncio.Condition, asyncio.Barrier),
    *(CoroutineType, GeneratorType, AsyncGeneratorType, contextvars.ContextVar, contextvars.Token),
    *(workflow.ExternalWorkflowHandle, workflow.NexusClient, workflow.NexusOperationHandle, workflow.Info),
    *(logging.Logger, logging.LoggerAdapter, common.MetricMeter, common.MetricCommon, PayloadConverter),
)
_FAILURE_PARTS = ("message", "type", "details", "non_retryable", "activity_type", "workflow_type", "cause")


class StateReader:
    """`read_message` turns a protobuf message into a value. `left_out` names what was not observed."""

    def __init__(self, read_message: Callable[[Message], object]) -> None:
        self.left_out: set[str] = set()
        self._read_message = read_message
        self._label = ""
        self._open: set[int] = set()

    def cells(self, instance: object) -> dict[str, object]:
        self._open = {id(instance)}
        cells = {}
        for self._label, value in attributes(instance).items():
            if (cell := self._value(value, whole=True)) is not LEFT_OUT:
                cells[self._label] = cell
        return cells

    def value(self, label: str, value: object) -> Any:
        self._label = label
        return self._value(value)

    def _value(self, value: Any, *, whole: bool = False) -> Any:
        """`value` itself, unless something in it has to be left out or rewritten."""
        if type(value) in PLAIN:
            return value
        value = _unproxied(value)
        cls = type(value)
        if id(value) in self._open:
            # A helper often refers back to the workflow, whose state is observed already.
            return LEFT_OUT
        if issubclass(cls, _MACHINERY) or (cls is FunctionType and "<" in value.__qualname__):
            what = cls.__name__.lstrip("_")
            self.left_out.add(f"{self._label} ({what})" if whole else f"each {what} in {self._label}")
            return LEFT_OUT
        self._open.add(id(value))
        try:
            return self._rewritten(value, cls)
        finally:
            self._open.remove(id(value))

    def _rewritten(self, value: Any, cls: type) -> Any:
        if issubclass(cls, dict):
            keys, members = self._members(value.keys()), self._members(value.values())
            if keys:
                return sorted(zip(keys, members or value.values(), strict=True), key=canonical_bytes)
            return dict(zip(value, members, strict=True)) if members else value
        if issubclass(cls, list | tuple | deque):
            return self._members(value) or value
        if issubclass(cls, set | frozenset):
            return sorted(self._members(value), key=canonical_bytes) or value
        if issubclass(cls, asyncio.Queue):
            return self._members(value._queue) or value
        if issubclass(cls, Message):
            return {value.DESCRIPTOR.full_name: self._read_message(value)}
        if issubclass(cls, FailureError):
            # Its private attributes hold a stack trace, and change with the SDK's version.
            parts = {name: getattr(value, name) for name in _FAILURE_PARTS if hasattr(value, name)}
            own = {name: part for name, part in vars(value).items() if not name.startswith("_")}
            return cls, self._value(parts | own)
        parts = parts_of(value)
        members = self._members(parts.values())
        return (cls, dict(zip(parts, members, strict=True))) if members else value

    def _members(self, values: Any) -> list[Any]:
        """The members rewritten, or nothing if none needs to be."""
        if PLAIN.issuperset(map(type, values)):
            return []
        members = list(map(self._value, values))
        return members if any(new is not old for new, old in zip(members, values, strict=True)) else []


def parts_of(value: Any) -> dict[str, object]:
    if type(value) is MethodType:
        return {"self": value.__self__, "function": value.__name__}
    if type(value) is partial:
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    try:
        return {name: part for name, part in attributes(value).items() if part is not value}
    except ReplayEncodingError:
        return {}  # The checkpoint will refuse it, with its path.
