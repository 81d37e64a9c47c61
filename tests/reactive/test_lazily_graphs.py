import asyncio
import random

import pytest
from lzreplay_adapters.reactive import Graph, graph_subject

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayLog, ReplaySubjectError
from tests.outbox.optional import import_lazily
from tests.reactive.graphs import LOG, expect

lazily = import_lazily()


def adding(source):
    return lambda event: source.set(source.get() + event.payload)


def doubled(amounts):
    return {"total": sum(amounts), "double": 2 * sum(amounts)}


def doubling(tracked):
    @graph_subject
    def build():
        ctx = {}
        total = lazily.Source(ctx, 0)
        double = lazily.computed(ctx, lambda c: 2 * (c.read(total) if tracked else total.value))
        return Graph({"total": total, "double": double}, adding(total))

    return build


def test_an_untracked_read_is_caught_by_verify_and_with_no_fingerprint():
    expect(doubling(tracked=True), doubled)
    with pytest.raises(ReplayDivergenceError) as caught:
        expect(doubling(tracked=False), doubled)
    assert (caught.value.first.seq, caught.value.first.label) == (0, "double")
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(doubling(tracked=False)).prove(LOG, fresh=False)
    assert caught.value.first.cause == "observation"


def test_the_order_of_effects_is_not_fingerprinted():
    orders, shuffler = [], random.Random(1)

    @graph_subject
    def build():
        scope = lazily.TeardownScope({})
        total = scope.source(0)
        orders.append(order := [])
        for number in shuffler.sample(range(8), 8):
            scope.effect(lambda c, number=number: order.append((number, c.read(total))))
        cells = {"total": total, "double": scope.computed(lambda c: 2 * c.read(total))}
        return Graph(cells, adding(total), owns=[scope], context=scope.ctx)

    for _ in range(3):
        expect(build, doubled)
    assert orders[0] != orders[1] != orders[2]


def test_slots_that_outlive_a_build_stay_usable_and_eager_nodes_are_let_go():
    total, made = lazily.source(lambda ctx: 0), []

    def build(context=True):
        ctx = {}
        made.append(lazily.computed(ctx, lambda c: 2 * total(c).value).eager())
        cells = {"total": total, "double": made[-1]}
        return Graph(cells, adding(total(ctx)), context=lazily.Context(ctx) if context else None)

    for _ in range(2):
        expect(graph_subject(build), doubled)
    with pytest.raises(ReplaySubjectError, match="needs its context="):
        expect(graph_subject(lambda: build(context=False)), doubled)
    assert [node.is_eager() for node in made] == [False] * 3


@pytest.mark.parametrize("stride", [1, 2])
def test_async_nodes_and_chains_of_effects_settle_and_are_disposed_of(stride):
    contexts = []

    @graph_subject
    def build():
        contexts.append(ctx := lazily.AsyncContext())
        nodes = [ctx.source(0) for _ in range(3)]

        def copying(origin, target):
            async def copy(c):
                value = c.get(origin)
                await asyncio.sleep(0.002)
                target.set(value)

            return copy

        async def double(c):
            await asyncio.sleep(0.002)
            return 2 * c.get(nodes[2])

        ctx.effect_async(copying(*nodes[1:]))
        ctx.effect_async(copying(*nodes[:2]))
        return Graph({"total": nodes[2], "double": ctx.computed(double)}, adding(nodes[0]), context=ctx)

    expect(build, doubled, stride)
    assert [ctx.disposed for ctx in contexts] == [True]


def test_an_async_computed_that_raises_is_a_finding():
    @graph_subject
    def build():
        ctx = lazily.AsyncContext()
        total = ctx.source(0)

        async def share(c):
            return 1 / (5 - c.get(total))

        return Graph({"share": ctx.computed(share)}, adding(total), context=ctx)

    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(build).record(LOG)
    assert (caught.value.first.seq, caught.value.first.kind) == (1, "raised")


def test_a_plain_subject_s_nodes_are_read_and_its_context_is_no_state():
    def plain(factor):
        class Doubler:
            def __init__(self):
                self.ctx = {}
                self.total = lazily.Source(self.ctx, 0)
                self.double = lazily.computed(self.ctx, lambda c: factor * c.read(self.total))

            def apply(self, event):
                self.total.set(event.payload)

        return ReplayHarness(Doubler)

    log = ReplayLog.from_records([("set", 1), ("set", 1)])
    fingerprint = plain(2).prove(log, fresh=False)
    assert [finding.label for finding in plain(3).check(log, fingerprint)] == ["double"]
