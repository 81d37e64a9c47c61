"""Read Django's models, query sets and managers as the user's code would, whatever happens to be loaded.

Every query is made through a copy, so the user's own objects load nothing.
"""

import copy
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from lzreplay._encoding.rules.gaps import note_gap
from lzreplay._encoding.rules.related_rows import TOO_FAR, as_object, has_encoder, reading_rows
from lzreplay._encoding.rules.sqlalchemy_models import DELETED, Attributes, Refer
from lzreplay._encoding.wire.terms import Items, Refusal, Rule, StandIn, class_name

BOOKKEEPING = ("_state", "_prefetched_objects_cache", "_django_version")
PREFETCH_KEY = "_prefetch_related_val_"
READING_STATEMENTS = ("SELECT", "BEGIN", "SAVEPOINT", "RELEASE", "ROLLBACK TO")

Digest = Callable[[object], bytes | None]


def is_model(cls: type) -> bool:
    return (models := sys.modules.get("django.db.models")) is not None and issubclass(cls, models.Model)


def is_unread_query_set(value: Any) -> bool:
    models = sys.modules.get("django.db.models")
    return models is not None and issubclass(type(value), models.QuerySet) and value._result_cache is None


class _Way(NamedTuple):
    """How a row was reached from the observed one."""

    # With this, every relation is followed, and it gives what stands for each related row.
    refer: Refer | None = None
    rows: tuple[Any, ...] = ()
    relation: Any = None
    # Past a foreign key or a many-to-many field, the rows are shared, and not the observed one's own.
    is_shared: bool = False


def read_model(instance: Any, stored: Attributes, digest: Digest) -> StandIn | dict[str, Any]:
    """`stored` gives what an object holds itself."""
    with reading_rows() as rows:
        whole = relations(type(instance)) and rows.with_all_related(instance, _Reader(stored, digest))
        return whole or _attributes(instance, stored, _Way())


class _Reader(NamedTuple):
    stored: Attributes
    digest: Digest

    def key(self, row: Any) -> Any:
        if row.pk is None or row._state.adding:
            return None
        columns = _columns(row)
        others = {
            # What could lead back to the row counts by its address.
            name: id(value) if gc.is_tracked(value) else self.digest(value) or id(value)
            for name, value in self.stored(row).items()
            if name not in columns and name not in BOOKKEEPING and not name.startswith(PREFETCH_KEY)
        }
        held = {name: self.digest(value) or id(value) for name, value in columns.items()} | others
        return type(row), row._state.db, frozenset(held.items())

    def fields(self, row: Any, refer: Refer) -> dict[str, Any]:
        return _attributes(row, self.stored, _Way(refer))

    def copies(self, row: Any) -> list[Any]:
        found, seen = [row], {id(row)}
        for one in found:
            prefetched = vars(one).get("_prefetched_objects_cache", {}).values()
            # The link to a parent model leads to the same row.
            parents = {link.name for link in one._meta.parents.values() if link}
            cached = (related for name, related in one._state.fields_cache.items() if name not in parents)
            for related in chain(cached, *(rows._result_cache or () for rows in prefetched)):
                if is_model(type(related)) and id(related) not in seen and not has_encoder(related):
                    seen.add(id(related))
                    found.append(related)
        return found


def _attributes(instance: Any, stored: Attributes, way: _Way) -> dict[str, Any]:
    columns = _columns(instance)
    if any(row is instance or row == instance for row in way.rows):
        return columns
    onward = way._replace(rows=(*way.rows, instance), relation=None)
    found = {
        name: _described(value, stored, onward)
        for name, value in stored(instance).items()
        if name not in BOOKKEEPING and not name.startswith(PREFETCH_KEY)
    }
    found |= columns
    if instance._state.adding:
        found["<unsaved>"] = True
    twin = _twin(instance, columns)
    for name, relation in relations(type(instance)).items():
        if _is_covered(relation, way):
            continue
        if not way.refer and not _leads_outwards(relation, instance, way):
            note_gap(f"{class_name(type(instance))}.{name} {TOO_FAR}")
        else:
            is_shared = way.is_shared or relation.many_to_one or relation.many_to_many
            try:
                related = _related(twin, relation, name)
            except Exception:
                note_gap(f"{class_name(type(instance))}.{name}")
            else:
                further = onward._replace(relation=relation, is_shared=bool(is_shared))
                found[name] = _described(related, stored, further)
    return found


def _twin(instance: Any, columns: dict[str, Any]) -> Any:
    """A copy with its own cache of related rows."""
    twin = object.__new__(type(instance))
    vars(twin).update(columns | vars(instance))
    twin._state = copy.copy(instance._state)
    twin._state.fields_cache = dict(instance._state.fields_cache)
    return twin


def relations(model: Any) -> dict[str, Any]:
    """By the attribute that reads each. `_meta` omits the reverse ones from apps that are not installed."""
    kinds = sys.modules["django.db.models.fields.related_descriptors"]
    relations = {}
    for owner in filter(is_model, reversed(model.__mro__)):
        for name, member in vars(owner).items():
            if issubclass(type(member), kinds.ReverseOneToOneDescriptor):
                relations[name] = member.related
            elif issubclass(type(member), kinds.ReverseManyToOneDescriptor):
                relations[name] = member.rel
    meta = model._meta
    fields = *meta.fields, *meta.many_to_many, *meta.private_fields
    return relations | {field.name: field for field in fields if field.is_relation}


def _columns(instance: Any) -> dict[str, Any]:
    held, names = vars(instance), [field.attname for field in instance._meta.concrete_fields]
    columns = {name: held[name] for name in names if name in held}
    if deferred := [name for name in names if name not in held]:
        if instance._state.adding:
            return columns
        rows = type(instance)._base_manager.using(instance._state.db).filter(pk=instance.pk)
        columns |= rows.values(*deferred).first() or dict.fromkeys(deferred, DELETED)
    return columns


def _is_covered(relation: Any, way: _Way) -> bool:
    """Whether it leads only to the row that the way came from, or to the same row as a subclass."""
    remote = relation.remote_field
    is_back = remote is way.relation and not (relation.one_to_many or relation.many_to_many)
    return remote is not None and (is_back or getattr(remote, "parent_link", False))


def _leads_outwards(relation: Any, instance: Any, way: _Way) -> bool:
    if way.relation is not None and relation.remote_field is way.relation:
        return False
    if way.is_shared and (relation.one_to_many or relation.many_to_many):
        return False
    # The foreign key to a row that has no key yet shows nothing.
    is_to_one = relation.many_to_one or relation.one_to_one
    held = relation.get_cached_value(instance, None) if is_to_one else None
    if held is not None and held.pk is None:
        return True
    # A tree of one model is followed down. Any other way round would walk the whole database.
    is_repeat = any(row._meta.concrete_model is instance._meta.concrete_model for row in way.rows)
    return not is_repeat or bool(relation is way.relation and relation.one_to_many)


def _related(twin: Any, relation: Any, name: str) -> Any:
    db = sys.modules["django.db"]
    is_many = relation.one_to_many or relation.many_to_many
    if is_many and (twin._state.adding or twin.pk is None):
        return []
    alias = db.router.db_for_read(type(twin), instance=twin)
    # A query that fails, as on a missing table, must not spoil the user's transaction.
    in_transaction = db.connections[alias].in_atomic_block and not db.connections[alias].needs_rollback
    with db.transaction.atomic(alias) if in_transaction else nullcontext():
        try:
            return list(_rows(getattr(twin, name).all())) if is_many else getattr(twin, name)
        except sys.modules["django.core.exceptions"].ObjectDoesNotExist:
            return None


def _described(value: Any, stored: Attributes, way: _Way) -> Any:
    """Rows are described here, where the way to them is known, since they may lead back."""
    if type(value) is list and value and is_model(type(value[0])):
        return Items(_described(member, stored, way) for member in value)
    if not is_model(type(value)):
        return value
    if way.refer:
        return way.refer(value)
    # No key tells one unsaved row from another, so the encoder must link to it.
    if value.pk is None or has_encoder(value):
        return value
    return as_object(value, _attributes(value, stored, way))


def _rows(query_set: Any) -> Items:
    if is_unread_query_set(query_set):
        query_set = query_set.all()
        query_set.query.select_for_update = False
    rows = Items(query_set)
    if not query_set.ordered and rows and is_model(type(rows[0])):
        # The database may give them in any order.
        rows.sort(key=attrgetter("pk"))
    return rows


def _raw_rows(query_set: Any) -> Items:
    if query_set._result_cache is None:
        raise Refusal(query_set, "it has not been run, and its SQL could write", "Observe list(...) of it.")
    return Items(query_set)


def _file_name(file: Any) -> Any:
    if file and not file._committed:
        note_gap(f"{class_name(type(file.instance))}.{file.field.name}")
    return file.name


@contextmanager
def refusing_writes() -> Iterator[None]:
    """Within this, a statement that could write raises, on any of Django's open connections."""
    db = sys.modules.get("django.db")
    with ExitStack() as stack:
        for connection in db.connections.all(initialized_only=True) if db and _is_set_up() else ():
            stack.callback(setattr, connection, "needs_rollback", connection.needs_rollback)
            stack.enter_context(connection.execute_wrapper(_only_read))
        yield


def _is_set_up() -> bool:
    return bool(sys.modules["django.conf"].settings.configured)


def _only_read(execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
    if not sql.lstrip("( \n").upper().startswith(READING_STATEMENTS):
        raise RuntimeError("writing is refused while a cached property is computed again")
    return execute(sql, *arguments)


RULES = {
    "django.BaseManager": Rule(lambda manager: _rows(manager.all()), whole=True),
    # A file field holds its name until it is first read, and one of these afterwards.
    "django.FieldFile": Rule(_file_name, whole=True),
    "django.QuerySet": Rule(_rows, whole=True),
    "django.RawQuerySet": Rule(_raw_rows, whole=True),
}
