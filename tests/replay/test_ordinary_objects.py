"""Parents, handlers, sentinels, signals, loggers and locks need no option, on any kind of subject."""

import logging
import threading
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from lzreplay_adapters.reactive import Graph, graph_subject
from reaktiv import Computed, Effect, ReactiveModel, Signal, field

from lzreplay import ReplayEncodingError, ReplayHarness, ReplayLog, fold

LOG = ReplayLog.from_records([("added", 5)])
UNSET, ABSENT = object(), object()
# The edit that is planted in `Till`.
EDIT = SimpleNamespace(name=None)


@pytest.fixture(autouse=True)
def _no_edit():
    EDIT.name = None


class Line:
    def __init__(self, parent):
        self.parent, self.log, self.lines = parent, logging.getLogger("line"), []


class Till:
    def __init__(self):
        self.log, self.lock, self.lines = logging.getLogger("till"), threading.RLock(), []
        self.answer, self.cents, self.handlers = UNSET, Signal(0), {}

    def add(self, cents):
        self.lines.append(line := Line(self))
        line.lines.append(Line(self if EDIT.name == "parent" else line))
        line.note = EDIT.name == "note"
        self.answer = ABSENT if EDIT.name == "sentinel" else UNSET
        self.cents.set(cents + (EDIT.name == "signal"))
        handlers = [self.add, self.apply]
        self.handlers = dict(zip("ab", handlers[:: -1 if EDIT.name == "handlers" else 1], strict=True))
        return self

    def apply(self, event):
        self.add(event.payload)


@dataclass
class FoldedTill(Till):
    __init__ = Till.__init__


class StoredTill(Till, Aggregate):
    def __init__(self):
        Till.__init__(self)

    @event("Added")
    def take(self, cents):
        self.add(cents)


def plain():
    return Till, LOG


def folded():
    return fold(FoldedTill, lambda till, event: till.add(event.payload)), LOG


def stored():
    app, till = Application(), StoredTill()
    till.take(5)
    app.save(till)
    return Application, app


@pytest.mark.parametrize("kind", [plain, folded, stored])
@pytest.mark.parametrize(
    ("edit", "found"),
    [
        ("parent", ("lines[0].lines[0].parent", "<the Line at [0]>", "<the subject>")),
        ("sentinel", ("answer", "<sentinel UNSET>", "<sentinel ABSENT>")),
        ("signal", ("cents", "5", "6")),
        ("handlers", ("handlers['a'].function", "<function Till.add>", "<function Till.apply>")),
    ],
)
def test_a_planted_change_is_found_at_its_path(kind, edit, found):
    subject, source = kind()
    harness = ReplayHarness(subject, values=True)
    fingerprint = harness.record(source)
    harness.verify(source, fingerprint)
    assert {"log (Logger)", "lock (RLock)", "each Logger in lines"} <= harness.report.notes["unobserved"]
    EDIT.name = edit
    assert [(one.path, one.expected, one.actual) for one in harness.check(source, fingerprint)] == [found]


@pytest.mark.parametrize("selector", ["lines[*].note", "**.note"])
def test_an_ignored_place_does_not_come_back_through_a_child(selector):
    harness = ReplayHarness(Till, ignore=selector)
    fingerprint = harness.record(LOG)
    EDIT.name = "note"
    harness.verify(LOG, fingerprint)
    EDIT.name = "parent"
    assert harness.check(LOG, fingerprint)


def observing(observe):
    class Shown:
        def __init__(self):
            self.log, self.kids, self.hidden = logging.getLogger("shown"), [], EDIT.name

        def apply(self, event):
            self.kids.append(SimpleNamespace(parent=self, cents=event.payload))

    Shown.observe = observe
    return ReplayHarness(Shown)


def test_what_observe_omits_does_not_come_back_through_a_child():
    harness = observing(lambda shown: {"kids": list(shown.kids)})
    fingerprint = harness.record(LOG)
    EDIT.name = "hidden"
    assert harness.check(LOG, fingerprint) == ()


@pytest.mark.parametrize("show", [lambda shown: shown.log, lambda shown: [SimpleNamespace(of=shown)]])
def test_a_logger_that_observe_returns_is_refused(show):
    with pytest.raises(ReplayEncodingError, match="Logger") as caught:
        observing(lambda shown: {"state": show(shown)}).record(LOG)
    assert "ignore" not in str(caught.value)


def test_a_fold_s_initial_value_keeps_its_sentinels_and_gets_new_locks():
    initial = {"answer": UNSET, "lock": threading.Lock()}
    harness = ReplayHarness(fold(initial, lambda state, _: {**state, "unset": state["answer"] is UNSET}))
    harness.prove(LOG, fresh=False)
    assert harness.report.notes["unobserved"] == {"each lock in state"}


def test_two_sentinels_of_one_name_differ(tmp_path, monkeypatch):
    for name in "first_marks", "second_marks":
        (tmp_path / f"{name}.py").write_text("MISSING = object()")
    monkeypatch.syspath_prepend(tmp_path)
    space = {"EDIT": EDIT}
    source = "import first_marks, second_marks\n"
    exec(f"{source}def step(*_): return (second_marks if EDIT.name else first_marks).MISSING", space)
    harness = ReplayHarness(fold(0, space["step"]), values=True)
    fingerprint = harness.record(LOG)
    EDIT.name = "other"
    assert [one.actual for one in harness.check(LOG, fingerprint)] == ["<sentinel second_marks.MISSING>"]


@graph_subject
def rows():
    held = Signal([])

    def apply(event):
        cents = Signal(event.payload)
        held.set([SimpleNamespace(cents=cents, tax=Computed(lambda: cents() + bool(EDIT.name)))])

    return Graph({"rows": held}, apply)


class Model(ReactiveModel):
    cents = field(0)

    def __init__(self):
        super().__init__()
        self.printer = Effect(lambda: self.cents())

    def apply(self, event):
        self.cents.set(event.payload + bool(EDIT.name))


@pytest.mark.parametrize(("subject", "path"), [(rows, "rows[0].tax"), (Model, "cents")])
def test_signals_are_read_in_rows_and_in_models(subject, path):
    harness = ReplayHarness(subject, values=True)
    fingerprint = harness.record(LOG)
    EDIT.name = "more"
    assert [(one.path, one.actual) for one in harness.check(LOG, fingerprint)] == [(path, "6")]


class Basket(Aggregate):
    def __init__(self):
        self.lines, self.lock = [], threading.Lock()

    @event("Filled")
    def fill(self):
        self.lines.append(Line(self))

    class Snapshot(Aggregate.Snapshot):
        @classmethod
        def take(cls, basket):
            snapshot = super().take(basket)
            del snapshot.state["lock"]
            snapshot.state["lines"] = len(basket.lines)
            return snapshot

        def mutate(self, _):
            basket = super().mutate(None)
            basket.lock = threading.Lock()
            basket.lines = [Line(None if EDIT.name else basket) for _ in range(basket.lines)]
            return basket


class Baskets(Application):
    snapshotting_intervals = MappingProxyType({Basket: 2})


def test_a_snapshot_must_give_children_their_parent_back():
    app, basket, harness = Baskets(), Basket(), ReplayHarness(Baskets)
    basket.fill()
    app.save(basket)
    fingerprint = harness.verify(app, harness.record(app))
    EDIT.name = "orphans"
    found = {(one.kind, one.path) for one in harness.check(app, fingerprint)}
    assert found == {("snapshot", "lines[0].parent")}
