"""What is private in `eventsourcing`, or differs between its versions. Each name has a test.

Its `Application`, `Mapper` and `EventStore` take no type argument in 9.3. So a module that annotates
with one imports `annotations` from `__future__`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from eventsourcing import domain, persistence, popo
from eventsourcing.domain import CanInitAggregate
from eventsourcing.utils import Environment, resolve_topic

if TYPE_CHECKING:
    from eventsourcing.domain import BaseAggregate as BaseAggregate
    from eventsourcing.persistence import BaseInfrastructureFactory as BaseInfrastructureFactory
    from eventsourcing.popo import POPOFactory as POPOFactory
else:
    BaseAggregate = getattr(domain, "BaseAggregate", domain.Aggregate)
    BaseInfrastructureFactory = getattr(
        persistence, "BaseInfrastructureFactory", persistence.InfrastructureFactory
    )
    POPOFactory = getattr(popo, "POPOFactory", None) or popo.Factory

_IS_9_3 = not hasattr(domain, "BaseAggregate")
_IS_BEFORE_9_5 = not hasattr(persistence, "BaseInfrastructureFactory")
# Late in 9.4 an id may be text, and no setting says so: the mapper asks the event's class.
MAPPER_TYPES_IDS = _IS_BEFORE_9_5 and hasattr(persistence, "find_id_convertor")
_HANDLERS: dict[type, Callable[..., object]] = getattr(
    domain, "decorated_methods" if _IS_9_3 else "_decorated_funcs" if _IS_BEFORE_9_5 else "decorated_funcs"
)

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
    return decorated_method(type(event))


def decorated_method(event_class: type) -> Callable[..., object] | None:
    """The `@event` method for this class of event, if it has one."""
    return _HANDLERS.get(event_class)


def cause_in_mapper(error: Exception) -> BaseException:
    """From 9.4, the mapper wraps what a transcoder raises."""
    is_wrapper = isinstance(error, getattr(persistence, "MapperDeserialisationError", ()))
    return (is_wrapper and error.__cause__) or error


def postgres_schema(settings: Environment) -> str | None:
    """Where `eventsourcing.postgres` keeps its tables. None stands for the search path."""
    schema = (settings.get("POSTGRES_SCHEMA") or "").strip()
    if not _IS_9_3:
        return schema or "public"
    # 9.3 passes the name on as SQL, so the server folds its case unless the user has quoted it.
    return schema[1:-1].replace('""', '"') if schema.startswith('"') else schema.lower() or None


def postgres_table(recorder: Any) -> str:
    """As SQL, the table that a recorder of `eventsourcing.postgres` reads."""
    if _IS_9_3:
        return str(recorder.events_table_name)
    names = recorder.datastore.schema, recorder.events_table_name
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)
