import asyncio
import copy
import dataclasses
import importlib
import marshal
import operator
import pickle
import sys
import typing
import weakref
from abc import ABC
from contextlib import ExitStack

import aiojobs
import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lzreplay.sim import ReplayCapsule, ReplayIdentity, replay_sim_case, run_sim_case, search_seeds
from lzreplay.sim._scheduling.sets import TapedSet


class Peer:
    def __init__(self, name):
        self.name = name


@dataclasses.dataclass
class Room:
    peers: set = dataclasses.field(default_factory=set)


def orders(scenario, seeds=40):
    reports = [run_sim_case(scenario, seed=seed) for seed in range(seeds)]
    assert {report.failure for report in reports} == {None}
    return {"".join(event.name for event in report.to_log()) for report in reports}


async def work(world, name):
    try:
        await asyncio.sleep(10)
    finally:
        world.record(name)


async def anyio_group(world):
    async with anyio.create_task_group() as group:
        for name in "abcd":
            group.start_soon(work, world, name)
        await anyio.sleep(1)
        group.cancel_scope.cancel()


async def aiojobs_scheduler(world):
    scheduler = aiojobs.Scheduler()
    for name in "abcd":
        await scheduler.spawn(work(world, name))
    await asyncio.sleep(1)
    await scheduler.close()


async def all_tasks(world):
    tasks = [asyncio.Task(work(world, name)) for name in "abcd"]
    await asyncio.sleep(1)
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
    await asyncio.wait(tasks)


@pytest.mark.parametrize("cancelling", [anyio_group, aiojobs_scheduler, all_tasks])
def test_a_librarys_cancellations_vary_with_the_seed_and_a_bug_gets_a_capsule(cancelling):
    async def buggy(world):
        await cancelling(world)
        raise AssertionError("a real bug")

    assert len(orders(cancelling, 20)) > 4
    identity = ReplayIdentity("build", "sut")
    [found] = search_seeds(buggy, 5).failures
    capsule = ReplayCapsule.decode(ReplayCapsule.encode(found.report, identity))
    assert {replay_sim_case(buggy, capsule, identity).failure.kind for _ in range(20)} == {"raised"}


def filled(container, peers):
    for peer in peers:
        container.add(peer)
    return container


def drained(peers):
    return [peers.pop() for _ in range(len(peers))]


@pytest.mark.parametrize(
    "collect",
    [
        lambda peers: set(peers),
        lambda peers: filled(set[Peer](), peers),
        lambda peers: filled(Room().peers, peers),
        lambda peers: filled(weakref.WeakSet(), peers),
        lambda peers: set(peers[:1]).union(iter(peers[1:])).copy(),
        lambda peers: {peers[0]} | set(peers[1:]),
        lambda peers: drained(set(peers)),
    ],
)
def test_a_set_of_plain_objects_has_an_order_that_varies_and_replays(collect):
    async def scenario(world):
        peers = [Peer(name) for name in "abcd"]
        await asyncio.gather(asyncio.sleep(1))
        for peer in collect(peers):
            world.record(peer.name)

    assert len(orders(scenario, 20)) > 4


def test_so_it_does_in_a_run_with_one_task():
    assert len(orders(lambda world: [world.record(peer.name) for peer in set(map(Peer, "abc"))])) == 6


def test_inside_a_run_set_is_still_a_set():
    def scenario(world):
        class Sorted(set, ABC):
            pass

        numbers = filled(set(), [3, 1, 2])
        assert list(numbers) == [1, 2, 3] and repr(numbers) == "{1, 2, 3}" and repr(set()) == "set()"
        assert isinstance({1}, set) and isinstance(Sorted(), set) and not isinstance([], set)
        assert type({1}) == set == type(numbers)  # noqa: E721
        assert typing.get_origin(set[int]) is type({1}) and isinstance({1}, set | None)
        assert pickle.loads(pickle.dumps(numbers)) == copy.deepcopy(numbers) == set.union({1}, {2, 3})
        peers = set(map(Peer, "ab"))
        with pytest.raises(RuntimeError, match="changed size"):
            for peer in peers:
                peers.discard(peer)

    assert run_sim_case(scenario).failure is None


def test_a_module_that_asks_whether_a_type_is_set_keeps_the_real_class(tmp_path, monkeypatch):
    (tmp_path / "asking_library.py").write_text("import asyncio\ndef ask(): return type({1}) is set")
    monkeypatch.syspath_prepend(tmp_path)
    with ExitStack() as stack:
        stack.callback(sys.modules.pop, "asking_library")
        checks = [lambda world: importlib.import_module("asking_library").ask()]
        assert run_sim_case(lambda world: None, checks=checks).failure is None


PEERS = [*map(Peer, "abcd"), 1, None]
MEMBERS = st.lists(st.sampled_from(PEERS), max_size=4)
OPERATIONS = [
    *(getattr(operator, name) for name in ("or_", "and_", "sub", "xor", "ior", "iand", "isub", "ixor")),
    lambda mine, other: other - mine,
    lambda mine, other: mine.update(iter(other)) or mine,
    lambda mine, other: mine.symmetric_difference_update(other) or mine,
    lambda mine, other: any(map(mine.discard, other)) or mine,
    lambda mine, other: mine.clear() or mine,
]


@given(MEMBERS, st.lists(st.tuples(st.sampled_from(OPERATIONS), MEMBERS), max_size=5))
def test_it_holds_what_a_real_set_holds_and_nothing_more(start, steps):
    real, taped = set(start), TapedSet(start)
    for operation, other in steps:
        real, taped = operation(real, set(other)), operation(taped, set(other))
        assert real == taped == {*list(taped)} == set(getattr(taped, "_serials", real))
    assert set(drained(taped)) == real and not getattr(taped, "_serials", None)


def test_a_set_of_numbers_or_text_becomes_an_exact_set_under_its_methods():
    names = TapedSet()
    add, update, reference = names.add, names.update, weakref.ref(names)
    add("a")
    add("b")
    update("c")
    assert marshal.loads(marshal.dumps(names)) == {*"abc"} and type(names) == type({1})  # noqa: E721
    del names, add, update
    assert reference() is None


def test_connections_replay_in_a_set_of_any_kind():
    async def scenario(world):
        class Connection(asyncio.Protocol, Peer):
            pass

        await asyncio.gather(asyncio.sleep(1))
        for connection in {Connection(name) for name in "abcd"}:
            world.record(connection.name)

    assert len(orders(scenario, 20)) > 4 and asyncio.Protocol.__hash__ is object.__hash__
