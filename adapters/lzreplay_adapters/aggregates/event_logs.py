"""Tell the streams of an `EventSourcedLog`, which rebuild nothing, from aggregates that lack a projector."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from eventsourcing.application import Application, EventSourcedLog
from eventsourcing.domain import DomainEvent

from lzreplay import ReplayUsageError
from lzreplay_adapters.aggregates.projectors import Projectors
from lzreplay_adapters.aggregates.tables import stream_id


def latest_event(_: object, events: Iterable[Any]) -> Any:
    """Projects a log to its latest event, so that its transcodings and upcasters are still checked."""
    *_, last = events
    return last


class EventLogs:
    """`names` are globs for the first events of logs."""

    def __init__(self, app: Application[Any], projectors: Projectors, names: Sequence[str]) -> None:
        self._projectors, self._names = projectors, names
        logs = [value for value in vars(app).values() if isinstance(value, EventSourcedLog)]
        self._ids = {str(log.originator_id) for log in logs}

    def declares(self, id: object, name: str) -> bool:
        return stream_id(str(id)) in self._ids or any(fnmatchcase(name, glob) for glob in self._names)

    def require(self, event: object, name: str) -> None:
        """Raise unless an event that nothing projects is plainly from a log made on the fly."""
        if not (isinstance(event, DomainEvent) and self._projectors.rebuild_some_stream):
            raise ReplayUsageError(
                f"nothing rebuilds an aggregate from {name}. Name its projector function with --projector "
                f"MODULE:NAME or, if it is from an EventSourcedLog, give --event-log {name}."
            )
