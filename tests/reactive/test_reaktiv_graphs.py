import asyncio

import pytest
from lzreplay_adapters.reactive import Graph, graph_subject
from reaktiv import Computed, Effect, ReactiveModel, Resource, Signal, computed, field

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayLog, ReplaySubjectError
from tests.reactive.graphs import LOG, expect


def adding(signal):
    return lambda event: signal.update(lambda total: total + event.payload)


def test_signals_are_read_in_a_cell_that_has_cycles():
    def linked(start):
        @graph_subject
        def build():
            rows = [{"total": Signal(start)} for _ in range(12)]
            for row in rows:
                row["peers"] = list(rows)
            return Graph(apply=adding(rows[5]["total"]), cells={"rows": lambda: rows})

        return ReplayHarness(build, values=True)

    fingerprint = linked(0).record(LOG)
    assert linked(0).check(LOG, fingerprint) == ()
    assert linked(1).check(LOG, fingerprint)[0].path == "rows[0]['total']"


def basket(in_place):
    @graph_subject
    def build():
        items = Signal([])

        def apply(event):
            items().append(event.payload) if in_place else items.set([*items(), event.payload])

        return Graph({"items": items.as_readonly(), "total": Computed(lambda: sum(items()))}, apply)

    return build


def test_a_computed_left_stale_by_a_change_in_place_is_caught():
    expect(basket(in_place=False), lambda amounts: {"items": list(amounts), "total": sum(amounts)})
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(basket(in_place=True)).verify(LOG, ReplayHarness(basket(in_place=False)).record(LOG))
    assert (caught.value.first.seq, caught.value.first.label) == (0, "total")


@pytest.mark.parametrize("stride", [1, 2])
def test_async_effects_and_resources_settle_after_every_event(stride):
    @graph_subject
    def build():
        total = Signal(0)

        async def remember():
            now = total()
            await asyncio.sleep(0.002)
            history.append(now)

        async def load(request):
            await asyncio.sleep(0.002)
            return request.params * 2

        history = []
        cells = {"history": lambda: history, "double": Resource(total, load)}
        return Graph(cells, adding(total), owns=[Effect(remember)])

    def due(amounts):
        history = [sum(amounts[:count]) for count in range(len(amounts) + 1)]
        return {
            "history": history,
            "double": {"status": "resolved", "value": 2 * sum(amounts), "error": None},
        }

    expect(build, due, stride)


def test_a_model_stands_for_its_public_nodes_and_is_disposed_of():
    disposed = []

    class Counter(ReactiveModel):
        total = field(0)
        _hidden = field(0)

        @computed
        def double(self):
            return self.total() * 2

        def dispose(self):
            disposed.append(self.total())
            super().dispose()

    @graph_subject
    def build():
        counter = Counter()
        return Graph(counter, adding(counter.total))

    expect(build, lambda amounts: {"total": sum(amounts), "double": 2 * sum(amounts)})
    assert disposed == [9]


def test_cells_may_be_added_and_may_hold_nodes():
    @graph_subject
    async def build():
        rows = Signal({})
        cells = {"rows": rows}

        async def apply(event):
            cells[f"row {event.payload}"] = row = Signal(event.payload)
            rows.set({**rows(), event.payload: [row]})

        return Graph(cells, apply)

    expect(build, lambda amounts: {"rows": {n: [n] for n in amounts}} | {f"row {n}": n for n in amounts})


@pytest.mark.parametrize("fails_at", [None, 1])
def test_effects_are_cleaned_up_last_first_even_after_a_failure(fails_at):
    cleaned = []

    @graph_subject
    def build():
        total = Signal(0)
        effects = [
            Effect(lambda: lambda: cleaned.append("first")),
            Effect(lambda: lambda: cleaned.append("last")),
        ]
        kept.extend(effects)
        return Graph({"total": total}, lambda event: total.set(1 / (event.seq != fails_at)), owns=effects)

    kept = []
    if fails_at:
        with pytest.raises(ReplayDivergenceError, match="ZeroDivisionError"):
            ReplayHarness(build).record(LOG)
    else:
        ReplayHarness(build).record(LOG)
    assert cleaned == ["last", "first"]


def with_worker(owned):
    @graph_subject
    def build():
        total, queue = Signal(0), asyncio.Queue()

        async def work():
            while event := await queue.get():
                for _ in range(20):
                    await asyncio.sleep(0)
                adding(total)(event)

        worker = asyncio.create_task(work())
        return Graph(
            {"total": total}, queue.put_nowait, owns=[worker] * owned, timeout_s=30 if owned else 0.05
        )

    return build


def test_a_task_that_never_ends_must_be_owned():
    expect(with_worker(owned=True), lambda amounts: {"total": sum(amounts)})
    with pytest.raises(ReplaySubjectError, match=r"did not settle .*\.work"):
        ReplayHarness(with_worker(owned=False)).record(LOG)


def test_an_owned_task_that_crashes_is_a_finding():
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(with_worker(owned=True)).record(ReplayLog.from_records([("add", 1), ("add", "x")]))
    assert (caught.value.first.seq, caught.value.first.kind) == (1, "raised")


def test_a_caller_may_be_on_an_event_loop_itself():
    async def check():
        expect(with_worker(owned=True), lambda amounts: {"total": sum(amounts)})

    asyncio.run(check())


def apply_nothing(event):
    pass


def test_a_missing_decorator_is_explained():
    with pytest.raises(ReplaySubjectError, match="Put @graph_subject"):
        ReplayHarness(lambda: Graph({"n": Signal(0)}, apply_nothing)).record(LOG)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Graph({"total": Signal(0)()}, apply_nothing), "'total' is a int, not a node"),
        (lambda: Graph({"order": []}, apply_nothing), "not a node"),
        (lambda: Graph({"log": Effect(lambda: None)}, apply_nothing), "has no value"),
        (lambda: Graph([Signal(0)], apply_nothing), "must map labels to nodes"),
        (lambda: Graph({}, apply_nothing), "nothing was observed"),
        (lambda: Graph({"n": Signal(0)}, lambda event: (yield)), "Remove the yield"),
        (lambda: Graph({"n": Signal(0)}, apply_nothing, owns=[5]), "none of the methods"),
        (lambda: {"n": Signal(0)}, "must return Graph"),
    ],
)
def test_a_graph_that_would_check_nothing_is_refused(build, cause):
    with pytest.raises(ReplaySubjectError, match=cause):
        ReplayHarness(graph_subject(build)).record(LOG)


def debounced(rate):
    @graph_subject
    def build():
        typed, searched, timers = Signal(0), Signal(0), []

        def apply(event):
            typed.set(event.payload)
            while timers:
                timers.pop().cancel()
            timers.append(asyncio.get_running_loop().call_later(0.0001, searched.set, event.payload * rate))

        return Graph({"typed": typed, "searched": searched}, apply)

    return build


def test_a_debounced_cell_does_not_depend_on_timing():
    expect(debounced(1), lambda amounts: dict.fromkeys(["typed", "searched"], [0, *amounts][-1]))
    fingerprint = ReplayHarness(debounced(1)).prove(LOG, fresh=False)
    assert ReplayHarness(debounced(2)).check(LOG, fingerprint)[0].label == "searched"
