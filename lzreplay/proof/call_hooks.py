"""Hear of each call that an event makes, and of the way that it takes through the user's functions.

A trace function slows every call, those of libraries too. From Python 3.12, `sys.monitoring` can
stop listening to a function for good, which halves the cost of a control run.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import CodeType, FrameType
from typing import Any

from lzreplay.errors import ReplayUsageError
from lzreplay.proof.paths import Paths

# Whether the frame is the user's. None means that no later call of this function matters either.
OnCall = Callable[[FrameType], bool | None]


class _Tracing:
    def __init__(self, on_call: OnCall, paths: Paths | None, patches: ExitStack) -> None:
        self._on_call, self._paths = on_call, paths
        self._passed_over: set[object] = set()
        self._previous: dict[int, Any] = {}

    def start(self) -> None:
        self._previous[threading.get_ident()] = sys.gettrace()
        sys.settrace(self._called)

    def stop(self) -> None:
        sys.settrace(self._previous.pop(threading.get_ident()))

    def _called(self, frame: FrameType, event: str, argument: object) -> Any:
        # By module, since asking a frame for its code is an audited event.
        module = frame.f_globals.get("__name__")
        if module in self._passed_over:
            return None
        is_own = self._on_call(frame)
        # Generated code, such as a dataclass's __init__, runs in the user's module.
        if is_own is None and not frame.f_code.co_filename.replace("<frozen", "").startswith("<"):
            self._passed_over.add(module)
        if not is_own or not self._paths or self._paths.is_too_long:
            return None
        self._paths.called(frame.f_code)
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return self._stepped

    def _stepped(self, frame: FrameType, event: str, argument: object) -> Any:
        assert self._paths
        if not self._paths.went_to(frame.f_lasti):
            frame.f_trace_opcodes = False
        if event == "return":
            self._paths.returned(frame)
        return self._stepped


class _Monitoring:
    def __init__(self, on_call: OnCall, paths: Paths | None, patches: ExitStack) -> None:
        self._on_call, self._paths = on_call, paths
        self._threads: set[int] = set()
        self._api: Any = vars(sys)["monitoring"]
        api, events = self._api, self._api.events
        self._tool = next((tool for tool in (3, 4) if api.get_tool(tool) is None), None)
        if self._tool is None:
            raise ReplayUsageError("other tools have taken all of sys.monitoring, and a proof needs a part")
        api.use_tool_id(self._tool, "lzreplay")
        patches.callback(api.free_tool_id, self._tool)
        callbacks: dict[int, Callable[..., object]] = {
            events.PY_START: self._called,
            events.BRANCH: self._branched,
            events.EXCEPTION_HANDLED: self._caught,
            events.PY_RETURN: self._returned,
        }
        for event, callback in callbacks.items():
            api.register_callback(self._tool, event, callback)
            patches.callback(api.register_callback, self._tool, event, None)
        # An earlier proof in this process has switched off the functions that it passed over.
        api.restart_events()
        api.set_events(self._tool, events.PY_START | (events.EXCEPTION_HANDLED if paths else 0))
        patches.callback(api.set_events, self._tool, 0)

    def start(self) -> None:
        self._threads.add(threading.get_ident())

    def stop(self) -> None:
        self._threads.discard(threading.get_ident())

    def _called(self, code: CodeType, offset: int) -> object:
        is_own = self._on_call(sys._getframe(1))
        if is_own and self._paths and threading.get_ident() in self._threads:
            self._paths.called(code)
            self._api.set_local_events(self._tool, code, self._api.events.BRANCH | self._api.events.PY_RETURN)
        return self._api.DISABLE if is_own is None else None

    def _branched(self, code: CodeType, offset: int, destination: int) -> None:
        if self._paths:
            self._paths.went_to(destination)

    def _caught(self, code: CodeType, offset: int, error: BaseException) -> None:
        if self._paths and self._api.get_local_events(self._tool, code):
            self._paths.went_to(offset)

    def _returned(self, code: CodeType, offset: int, value: object) -> None:
        if self._paths and self._paths.went_to(offset):
            self._paths.returned(sys._getframe(1))


# `start` and `stop` go around each event. Closing `patches` ends it all.
CallHooks: type[_Monitoring | _Tracing] = _Monitoring if sys.version_info >= (3, 12) else _Tracing
