"""Say which workflows, signals, updates and patches the code declares, and which of them the runs reached."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from temporalio import workflow

from lzreplay.adapter import NamedCode, Reach, plain_function
from lzreplay_adapters.temporal.history import History
from lzreplay_adapters.temporal.interceptors import Seen
from lzreplay_adapters.temporal.internals import PATCH_MARKER, definition
from lzreplay_adapters.temporal.patch_advice import PatchTally, RunKind, Standing
from lzreplay_adapters.temporal.subject import is_workflow

_KINDS = ("signal", "update")
_PATCHES = "patches"


class WorkflowReach:
    """What one batch of runs has reached."""

    def __init__(self, workflows: Sequence[type]) -> None:
        self._definitions = {one.name: one for one in map(definition, workflows)}
        # The types of each definition's runs. The dynamic one has no name, and takes any type.
        self._types: dict[str | None, set[str]] = defaultdict(set)
        self._ran: set[tuple[str, int] | None] = set()
        self._started: set[str | None] = set()

    def add(self, reach: Reach, whole: History, part: History, seen: Seen, *, is_replayed: bool) -> None:
        """`part` is what was given to the workflow, and `is_replayed` whether it came to the end of that."""
        name = whole.start.workflow_type.name
        key = name if name in self._definitions else None
        self._types[key].add(name)
        self._ran.update(map(_place, seen.handlers_run))
        if seen.instance is not None:
            self._started.add(key)
        for kind, message in _messages(whole):
            if message in getattr(self._definitions[key], f"{kind}s"):
                reach.declare_event_type(f"{kind} {key or '*'}.{message}", seen=True)
        for function in {*map(plain_function, seen.handlers_set), *seen.handlers_run}:
            reach.declare_handler(function, ran=function in seen.handlers_run)
        # A run that has grown since it was recorded is counted when it is replayed whole.
        if len(part.tasks) == len(whole.tasks):
            tally = reach.tallies[_PATCHES] = PatchTally()
            tally.calls = {(id, name, deprecated) for id, deprecated in seen.patches}
            standings = frozenset(_standings(whole, seen).items())
            otherwise: Standing = "not_reached" if is_replayed else "unknown"
            tally.runs[RunKind(name, not whole.closed, standings, otherwise)] = 1

    def declare(self, reach: Reach) -> None:
        tally = PatchTally()
        for key, one in self._definitions.items():
            handlers = {
                (kind, name): handler.fn
                for kind in _KINDS
                for name, handler in getattr(one, f"{kind}s").items()
            }
            if key:
                reach.declare_event_type(f"workflow {key}", seen=bool(self._types[key]))
            reach.declare_handler(one.run_fn, ran=key in self._started)
            ran = [function for function in handlers.values() if _place(function) in self._ran]
            # A handler is a method too, which the workflow may call by itself.
            called = _named_from(one, [one.run_fn, *ran]).functions if key in self._started else ()
            for (kind, name), function in handlers.items():
                if name:
                    reach.declare_event_type(f"{kind} {key or '*'}.{name}")
                reach.declare_handler(function, ran=function in ran or plain_function(function) in called)
            validators = [update.validator for update in one.updates.values() if update.validator]
            reach.declare_code(one.cls.__init__, *validators, *(query.fn for query in one.queries.values()))
            for function, id in _named_from(one, [one.run_fn, *handlers.values()]).texts:
                if function is workflow.patched or function is workflow.deprecate_patch:
                    types = [key] if key else self._types[key]
                    tally.calls |= {(id, name, function is workflow.deprecate_patch) for name in types}
        reach.absorb(Reach(tallies={_PATCHES: tally}))


def _named_from(workflow_definition: Any, methods: Sequence[Any]) -> NamedCode:
    """Another workflow that they name is a child, or is sent a signal, and so has runs of its own."""
    cls = workflow_definition.cls
    bound = [method.__get__(cls) for method in methods]
    return NamedCode([cls, *bound], is_apart=lambda one: is_workflow(one) and one not in cls.__mro__)


def _place(handler: object) -> tuple[str, int] | None:
    """The sandbox has its own copy of each function."""
    function = plain_function(handler)
    return (function.__code__.co_filename, function.__code__.co_firstlineno) if function else None


def _messages(history: History) -> Iterator[tuple[str, str]]:
    for signal in history.attributes("WorkflowExecutionSignaled"):
        yield "signal", signal.signal_name
    for update in history.attributes("WorkflowExecutionUpdateAccepted"):
        yield "update", update.accepted_request.input.name
    for update in history.attributes("WorkflowExecutionUpdateAdmitted"):
        yield "update", update.request.input.name


def _standings(history: History, seen: Seen) -> dict[str, Standing]:
    standings: dict[str, Standing] = {
        id: "marked" if is_patched else "old_branch" for (id, _), is_patched in seen.patches.items()
    }
    name, key = PATCH_MARKER
    for marker in history.attributes("MarkerRecorded"):
        if marker.marker_name == name and key in marker.details:
            # The core writes it, so no codec has encoded it.
            with suppress(ValueError, LookupError, TypeError):
                patch = json.loads(marker.details[key].payloads[0].data)
                standings[patch["id"]] = "marked_deprecated" if patch["deprecated"] else "marked"
    return standings
