"""Objects that SQLAlchemy maps encode as the user's code would read them, and reading changes nothing."""

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext.mutable import MutableDict
from sqlalchemy.orm import Mapped, Session, mapped_column, relationship

from lzreplay import ReplayEncodingError, ReplayHarness, ReplayLog, canonical_bytes
from lzreplay._encoding import Encoder, first_difference, render
from lzreplay._encoding.paths import Pattern, Pruning
from lzreplay._encoding.rules import related_rows
from lzreplay._encoding.rules.gaps import take_gaps

LOG = ReplayLog.from_records([("placed", 5), ("placed", 7)])


class Base(orm.DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class Customer(Base):
    __tablename__ = "customers"
    name: Mapped[str]
    orders: Mapped[list["Order"]] = relationship(back_populates="customer")


class Order(Base):
    __tablename__ = "orders"
    total: Mapped[int]
    note: Mapped[str | None] = mapped_column(deferred=True)
    options = mapped_column(MutableDict.as_mutable(sa.JSON))
    customer_id = mapped_column(sa.ForeignKey("customers.id"))
    customer: Mapped[Customer] = relationship(back_populates="orders")
    lines: Mapped[list["Line"]] = relationship(back_populates="order", order_by="Line.id")
    refunds: Mapped[list["Refund"]] = relationship(lazy="raise")


class Line(Base):
    __tablename__ = "lines"
    cents: Mapped[int]
    order_id = mapped_column(sa.ForeignKey("orders.id"))
    order: Mapped[Order] = relationship(back_populates="lines")


class Refund(Base):
    __tablename__ = "refunds"
    cents: Mapped[int]
    order_id = mapped_column(sa.ForeignKey("orders.id"))


class Folder(Base):
    __tablename__ = "folders"
    name: Mapped[str]
    parent_id = mapped_column(sa.ForeignKey("folders.id"))
    parent = relationship("Folder", back_populates="children", remote_side="Folder.id")
    children = relationship(
        "Folder", back_populates="parent", collection_class=orm.attribute_keyed_dict("name")
    )


@pytest.fixture(params=["in memory", "in a file", "on a connection"])
def session(request, tmp_path):
    engine = sa.create_engine("sqlite://" if request.param == "in memory" else f"sqlite:///{tmp_path}/a.db")
    Base.metadata.create_all(engine)
    with (
        engine.connect() as connection,
        Session(connection if "on" in request.param.split() else engine) as made,
    ):
        yield made
    engine.dispose()


@pytest.fixture
def order(session):
    made = Order(total=5, note="ring", options={"gift": True}, customer=Customer(name="Ada"))
    made.lines, made.refunds = [Line(cents=2), Line(cents=3)], [Refund(cents=1)]
    session.add(made)
    session.flush()
    return made


def test_what_is_loaded_does_not_count(session, order):
    loaded = canonical_bytes(order)
    session.commit()
    assert canonical_bytes(order) == loaded
    assert all([order.total, order.note, order.lines[0].order, order.customer.orders])
    assert canonical_bytes(order) == loaded


@pytest.mark.parametrize(
    "change",
    [
        "orders SET total = 6",
        "orders SET note = NULL",
        "orders SET options = '{}'",
        "lines SET cents = 9",
        "refunds SET cents = 9",
        "customers SET name = 'Bo'",
    ],
)
def test_a_change_behind_an_expired_object_is_seen(session, order, change):
    session.commit()
    tracker = Encoder().tracker(bytes(32))
    tracker.changes({"orders": [order]})
    session.execute(sa.text(f"UPDATE {change}"))
    assert tracker.changes({"orders": [order]})


def test_reading_loads_nothing_and_begins_no_transaction(session, order):
    session.commit()
    canonical_bytes(order)
    assert sa.inspect(order).expired
    with session.begin():
        order.total = 6
    session.close()
    assert session.scalar(sa.select(Order.total)) == 6


def test_reading_flushes_nothing_and_undoes_nothing(session, order):
    session.commit()
    session.execute(sa.text("UPDATE customers SET name = 'Bo'"))
    before, statements = canonical_bytes(order), []
    session.add(pending := Line(cents=77, order=order))
    sa.event.listen(session.bind, "before_cursor_execute", lambda *call: statements.append(call[2]))
    sa.event.listen(session.connection(), "before_cursor_execute", lambda *call: statements.append(call[2]))
    after = canonical_bytes(order)
    assert before != after and "77" in render(after, 2000)
    assert {statement.split()[0] for statement in statements} == {"SELECT"}
    assert pending in session.new
    assert order.customer.name == "Bo"


def test_an_unflushed_change_to_a_related_object_is_seen(session, order):
    line = order.lines[0]
    session.commit()
    before = canonical_bytes(order)
    line.cents = 9
    assert canonical_bytes(order) != before


def test_a_tree_is_followed_to_its_leaves(session):
    root, middle, leaf = (Folder(name=name) for name in "abc")
    root.children["b"], middle.children["c"] = middle, leaf
    session.add(root)
    session.flush()
    loaded = canonical_bytes(root)
    session.commit()
    assert canonical_bytes(root) == loaded
    leaf.name = "d"
    assert canonical_bytes(root) != loaded


def test_an_object_outside_any_session_reads_as_its_defaults():
    read = Order(total=1)
    assert (read.note, read.lines, read.customer) == (None, [], None)
    assert canonical_bytes(read) == canonical_bytes(Order(total=1)) != canonical_bytes(Order(total=2))
    assert canonical_bytes(Folder(name="a", children={})) == canonical_bytes(Folder(name="a"))


def test_a_row_that_is_gone_is_no_error(session, order):
    line = order.lines[0]
    session.commit()
    before = canonical_bytes(line)
    session.execute(sa.text("DELETE FROM lines"))
    assert canonical_bytes(line) != before


def test_an_expired_object_with_no_session_is_refused(session, order):
    session.commit()
    session.close()
    with pytest.raises(ReplayEncodingError, match="expire_on_commit=False"):
        canonical_bytes([order])


def test_what_a_detached_object_never_loaded_is_named(session, order):
    session.commit()
    assert order.total
    session.close()
    take_gaps()
    canonical_bytes(order)
    assert take_gaps() == {"Order.customer", "Order.lines", "Order.note", "Order.refunds"}


def test_a_replay_finds_a_change_in_committed_rows():
    def projection(rate):
        class Orders:
            def __enter__(self):
                self.engine, self.orders = sa.create_engine("sqlite://"), {}
                Base.metadata.create_all(self.engine)
                self.session = Session(self.engine)

            def __exit__(self, *_):
                self.session.close()
                self.engine.dispose()

            def apply(self, event):
                with self.session.begin():
                    self.orders[event.seq] = Order(total=event.payload * rate)
                    self.session.add(self.orders[event.seq])

            def observe(self):
                return {"orders": self.orders}

        return Orders

    fingerprint = ReplayHarness(projection(1), values=True).record(LOG)
    assert ReplayHarness(projection(1)).check(LOG, fingerprint) == ()
    first = ReplayHarness(projection(200)).check(LOG, fingerprint)[0]
    assert (first.seq, first.path, first.actual) == (0, "orders[0].total", "1000")


@pytest.mark.parametrize(
    "change",
    [
        lambda session, order: session.add(Line(id=9, order_id=1, cents=7)),
        lambda session, order: session.add(Refund(id=9, order_id=1, cents=7)),
        lambda session, order: session.delete(session.get(Refund, 1)),
        lambda session, order: setattr(session.get(Line, 1), "order_id", 2),
    ],
)
def test_a_child_that_is_not_flushed_counts_as_it_will_once_it_is(session, order, change):
    session.commit()
    before = canonical_bytes(order)
    change(session, order)
    take_gaps()
    unflushed = canonical_bytes(order)
    assert session.new or session.deleted or session.dirty
    session.commit()
    assert before != unflushed == canonical_bytes(order)
    assert not take_gaps()


def test_another_parent_s_new_child_does_not_count(session, order):
    session.commit()
    before = canonical_bytes(order)
    session.add(Line(order_id=2, cents=7))
    assert canonical_bytes(order) == before


def test_a_new_row_is_seen_deep_in_a_tree_of_keyed_children(session):
    session.add_all([root := Folder(id=1, name="a"), Folder(id=2, name="b", parent_id=1)])
    session.commit()
    before = canonical_bytes(root)
    session.add(Folder(id=3, name="c", parent_id=2))
    unflushed = canonical_bytes(root)
    session.commit()
    assert before != unflushed == canonical_bytes(root)


def test_a_parent_that_only_a_flush_would_show_is_named(session):
    session.add(line := Line(cents=1, order_id=4))
    session.commit()
    session.add(Order(id=4, total=1))
    take_gaps()
    canonical_bytes(line)
    assert take_gaps() == {"Line.order (its changes that are not flushed)"}


def test_rows_count_by_their_names_and_values(session):
    def result(columns):
        return session.execute(sa.text(f"SELECT {columns}"))

    selections = ["1 a, 2 b", "1 a, 3 b", "1 a, 2 c", "1 a, 2 a", "0 a, 2 a"]
    assert len({canonical_bytes(result(columns).all()) for columns in selections * 2}) == 5
    assert len({canonical_bytes(result(columns).mappings().all()) for columns in selections}) == 5
    assert canonical_bytes(result("1 a").mappings().one()) == canonical_bytes({"a": 1})
    assert render(canonical_bytes(result("1 b, 2 a").one()), 80) == "Row(b=1, a=2)"
    with result("1") as unread, pytest.raises(ReplayEncodingError, match="list"):
        canonical_bytes(unread.scalars())


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_sibling_and_a_grandparent_count(session, is_saved):
    order, top = Order(total=1, lines=[Line(cents=2), Line(cents=3)]), Folder(name="a")
    rows = [order.lines[0], Folder(name="c", parent=Folder(name="b", parent=top))]
    if is_saved:
        session.add_all([order, top])
        session.flush()
    loaded = canonical_bytes(rows)
    session.commit()
    assert canonical_bytes(rows) == loaded
    order.lines[1].cents = 9
    assert first_difference(loaded, changed := canonical_bytes(rows)).path == "[0].order.lines[1].cents"
    top.name = "z"
    assert first_difference(changed, canonical_bytes(rows)).path == "[1].parent.parent.name"


def test_what_lies_past_too_many_rows_is_named(order, monkeypatch):
    monkeypatch.setattr(related_rows, "MOST_ROWS", 2)
    take_gaps()
    canonical_bytes(order.lines[0])
    assert take_gaps() == {f"{name} {related_rows.TOO_FAR}" for name in ("Order.lines", "Customer.orders")}


def test_a_column_is_ignored_in_every_row_that_leads_to_it(order):
    def encoded():
        return canonical_bytes(
            Pruning(Encoder()).without(list(order.lines), frozenset({Pattern("", "[1].cents")}))
        )

    before = encoded()
    order.lines[1].cents = 9
    assert encoded() == before
    order.lines[0].cents = 9
    assert encoded() != before


def test_a_query_is_to_be_run_first(session):
    with pytest.raises(ReplayEncodingError, match=r"Call \.all\(\)"):
        canonical_bytes({"lines": session.query(Line)})


class Step(Base):
    __tablename__ = "steps"
    next_id = mapped_column(sa.ForeignKey("steps.id"))
    next = relationship("Step", remote_side="Step.id")


def test_unsaved_rows_count_by_the_ancestor_that_they_refer_to():
    steps, seen = [Step(), Step(), Step()], set()
    steps[0].next, steps[1].next = steps[1:]
    for target in *steps, None:
        steps[2].next = target
        seen.add(canonical_bytes(steps[0]))
    assert len(seen) == 4
