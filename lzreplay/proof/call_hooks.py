"""Hear of each call that an event makes.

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

# Whether the frame is the user's. None means that no later call of this function matters either.
OnCall = Callable[[FrameType], bool | None]


class _Tracing:
    def __init__(self, on_call: OnCall, patches: ExitStack) -> None:
        self._on_call = on_call
        self._passed_over: set[object] = set()
        self._previous: dict[int, Any] = {}

    def start(self) -> None:
        self._previous[threading.get_ident()] = sys.gettrace()
        sys.settrace(self._called)

    def stop(self) -> None:
        sys.settrace(self._previous.pop(threading.get_ident()))

    def _called(self, frame: FrameType, event: str, argument: object) -> None:
        # By module, since asking a frame for its code is an audited event.
        module = frame.f_globals.get("__name__")
        if module in self._passed_over or self._on_call(frame) is not None:
            return
        # Generated code, such as a dataclass's __init__, runs in the user's module.
        if not frame.f_code.co_filename.replace("<frozen", "").startswith("<"):
            self._passed_over.add(module)


class _Monitoring:
    """It hears every call, between events too, so there is nothing to start or stop."""

    def __init__(self, on_call: OnCall, patches: ExitStack) -> None:
        self._on_call = on_call
        self._api: Any = vars(sys)["monitoring"]
        api, started = self._api, self._api.events.PY_START
        tool = next((tool for tool in (3, 4) if api.get_tool(tool) is None), None)
        if tool is None:
            raise ReplayUsageError("other tools have taken all of sys.monitoring, and a proof needs a part")
        api.use_tool_id(tool, "lzreplay")
        patches.callback(api.free_tool_id, tool)
        api.register_callback(tool, started, self._called)
        patches.callback(api.register_callback, tool, started, None)
        # An earlier proof in this process has switched off the functions that it passed over.
        api.restart_events()
        api.set_events(tool, started)
        patches.callback(api.set_events, tool, 0)

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def _called(self, code: CodeType, offset: int) -> object:
        return self._api.DISABLE if self._on_call(sys._getframe(1)) is None else None


# `start` and `stop` go around each event. Closing `patches` ends it all.
CallHooks: type[_Monitoring | _Tracing] = _Monitoring if sys.version_info >= (3, 12) else _Tracing
