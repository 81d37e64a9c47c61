"""The names of `eventsourcing` that are private, or that its docs do not promise. Each has a test."""

from collections.abc import Callable
from typing import Any

from eventsourcing.domain import CanInitAggregate, decorated_funcs
from eventsourcing.utils import Environment, resolve_topic

# The method of `Application` that both `save` and a follower's `process_event` go through.
RECORD = "_record"
# The attribute in which an aggregate holds the events that are not saved yet.
PENDING_EVENTS = "_pending_events"
# The library stamps these attributes in the zone of TZINFO_TOPIC, and stores only the offset.
TIMESTAMPS = ("_created_on", "_modified_on")


def settings_of(app: object) -> Environment:
    """An instance's settings, which hide the class variable of the same name."""
    settings: Environment = vars(app)["env"]
    return settings


def handler_of(event: Any) -> Callable[..., object] | None:
    """The `__init__` or the `@event` method that applies the event."""
    if isinstance(event, CanInitAggregate):
        return resolve_topic(event.originator_topic).__init__  # type: ignore[no-any-return]
    return decorated_funcs.get(type(event))
