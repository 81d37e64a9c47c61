"""Submissions as calls of an application's commands. `ApplicationEngine` comes from an adapter."""

from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from lzreplay.errors import ReplaySubjectError
from lzreplay.oracle.arguments import command_arguments
from lzreplay.oracle.engine import Rejected, require_finished, require_no_refusal

if TYPE_CHECKING:
    from lzreplay_adapters.aggregates.corpus import ApplicationEngine as ApplicationEngine
    from lzreplay_adapters.aggregates.corpus import ApplicationRun as ApplicationRun
else:

    def __getattr__(name: str) -> object:
        for point in entry_points(group="lzreplay.engines", name=name) if name[0] != "_" else ():
            return point.load()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class Commands:
    """`reasons` gives the code of each exception that refuses a command. `results` are by submission."""

    def __init__(self, reasons: Mapping[type[Exception], str | Callable[[Any], str]]) -> None:
        self.results: dict[int, object] = {}
        self._reasons, self._submitted = reasons, 0

    def submit(self, action_id: str, params: Mapping[str, Any], find: Callable[[str], Any]) -> None:
        """`find` gives the function for an action."""
        index = self._submitted
        self._submitted += 1
        command = find(action_id)
        try:
            result = command(**command_arguments(command, params, self.results, index))
        except ReplaySubjectError:
            raise
        except tuple(self._reasons) as error:
            reason = next(self._reasons[cls] for cls in type(error).__mro__ if cls in self._reasons)
            raise Rejected(reason(error) if callable(reason) else reason) from error
        require_finished(result, f"{action_id}()")
        advice = (
            "Wrap it in `commands`, with a function that raises Rejected(reason) or returns something else."
        )
        require_no_refusal(result, f"{action_id}()", advice)
        self.results[index] = result
