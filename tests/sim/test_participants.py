import asyncio
import random
from datetime import UTC, datetime

import pytest

from lzreplay import ReplayUsageError
from lzreplay.sim import Faults, World, crash_point, run_sim_case


def test_random_methods_all_draw_through_the_world():
    def use(world):
        rng, deck = world.random, list(range(9))
        rng.shuffle(deck)
        return [
            *(
                deck,
                rng.random(),
                rng.randrange(10**30),
                rng.getrandbits(70),
                rng.getrandbits(0),
                rng.gauss(0, 1),
            ),
            *(
                rng.sample(deck, 3),
                rng.choices(deck, k=2),
                rng.uniform(1, 2),
                world.random_bytes(7),
                world.uuid4(),
            ),
        ]

    world = World(1)
    values = use(world)
    assert isinstance(world.random, random.Random) and values[-1].version == 4 and values[3] < 2**70
    assert use(World(2, replay=world.tape())) == values != use(World(2))
    with pytest.raises(ReplayUsageError, match="no state"):
        world.random.seed(3)
    with pytest.raises(IndexError):
        world.random.choice([])


def test_the_clock_moves_only_when_told():
    clock = World().clock
    clock.sleep(1.5)
    clock.advance_ns(2000)
    assert (clock.monotonic_ns(), clock.monotonic()) == (1_500_002_000, 1.500002)
    assert clock.now() == datetime(2000, 1, 1, 0, 0, 1, 500_002, UTC)
    assert clock.time() == pytest.approx(clock.now().timestamp(), abs=1e-6)
    with pytest.raises(ReplayUsageError):
        clock.sleep(-1)


def test_buggify_is_a_fault_that_can_be_stopped():
    world = World(faults=Faults(buggify=1))
    assert world.buggify("cache.miss") and not world.buggify("cache.miss", 0)
    assert world.trace()[-1].name == "sim.fault.cache.miss"
    world.stop_faults()
    assert not world.buggify("cache.miss", 1)
    assert len(world.tape()) == 1


def test_disabled_faults_draw_nothing():
    world = World(faults=Faults(buggify=0, max_latency_s=0.001, lost_write=0, torn_write=0))
    node = world.node("a")
    node.endpoint.send("b", 1)
    node.disk.write("f", b"data")
    node.allocator.allocate(10)
    world.buggify("rare")
    world.crash("a")
    assert world.tape() == ()


@pytest.mark.parametrize(
    "options",
    [{"message_loss": 5}, {"disk_error": "0.1"}, {"min_latency_s": 1}, {"restart_delay_s": float("inf")}],
)
def test_impossible_faults_are_refused(options):
    with pytest.raises(ReplayUsageError, match=next(iter(options))):
        Faults(**options)


def delivered(world, name="b"):
    world.clock.sleep(1)
    return [message.payload for message in iter(world.node(name).endpoint.poll, None)]


@pytest.mark.parametrize(
    ("faults", "copies"), [(Faults(), 1), (Faults(message_loss=1), 0), (Faults(message_duplication=1), 2)]
)
def test_messages_are_delayed_reordered_lost_and_duplicated(faults, copies):
    world = World(faults=faults)
    for number in range(20):
        world.node("a").endpoint.send("b", number)
    assert world.node("b").endpoint.poll() is None
    arrived = delivered(world)
    assert sorted(arrived) == sorted([*range(20)] * copies)
    assert not arrived or arrived != sorted(arrived)


def test_a_message_is_a_copy():
    world, payload = World(), [1]
    world.node("a").endpoint.send("b", payload)
    payload.append(2)
    assert delivered(world) == [[1]]


def test_a_partition_cuts_both_ways_and_what_is_in_flight():
    world = World()
    a, b, c = (world.node(name).endpoint for name in ("aa", "b", "c"))
    a.send("b", "in flight")
    world.partition("aa", ["b"])
    a.send("b", "cut")
    b.send("aa", "cut")
    c.send("b", "third party")
    world.heal()
    assert (delivered(world), delivered(world, "aa")) == (["third party"], [])
    a.send("b", "healed")
    assert delivered(world) == ["healed"]
    with pytest.raises(ReplayUsageError, match="no node named 'typo'"):
        world.partition("aa", "typo")


def after_crashes(write):
    contents = set()
    for seed in range(200):
        world = World(seed)
        disk = world.node("a").disk
        disk.write("f", b"old")
        disk.sync("f")
        write(disk)
        world.crash("a")
        contents.add(disk.read("f"))
    return contents


def test_a_crash_loses_or_tears_only_what_is_unsynced():
    assert after_crashes(lambda disk: disk.append("f", b"xyz")) == {b"old", b"oldx", b"oldxy", b"oldxyz"}
    assert after_crashes(lambda disk: (disk.append("f", b"xyz"), disk.sync("f"))) == {b"oldxyz"}
    assert after_crashes(lambda disk: disk.write("f", b"n")) == {b"old", b"", b"n", b"nld"}
    assert after_crashes(lambda disk: (disk.write("g", b"n"), disk.rename("g", "f"))) == {b"", b"n"}
    assert b"old\0y" in after_crashes(lambda disk: (disk.append("f", b"x"), disk.append("f", b"y")))


def test_file_operations():
    disk = World().node("a").disk
    disk.write_at("f", 2, b"abc")
    disk.truncate("f", 4)
    disk.write("e", b"")
    assert (disk.read("f"), disk.paths()) == (b"\0\0ab", ["e", "f"])
    disk.delete("f")
    with pytest.raises(FileNotFoundError):
        disk.read("f")


def test_a_disk_error_changes_nothing():
    disk = World(faults=Faults(disk_error=1)).node("a").disk
    with pytest.raises(OSError, match="injected"):
        disk.write("f", b"data")
    assert not disk.exists("f")


def test_the_allocation_budget():
    world = World(faults=Faults(memory_budget_bytes=10))
    allocator = world.node("a").allocator
    allocator.allocate(10)
    with pytest.raises(MemoryError, match="over budget"):
        allocator.allocate(1)
    allocator.free(4)
    with pytest.raises(ValueError, match="cannot free"):
        allocator.free(7)
    world.faults = Faults(allocation_failure=1)
    with pytest.raises(MemoryError, match="injected"):
        allocator.allocate(1)
    assert allocator.used_bytes == 6
    world.crash("a")
    assert allocator.used_bytes == 0


def test_a_crash_stops_every_task_of_the_process_without_clean_up():
    async def scenario(world):
        seen = []

        async def work(name):
            seen.append(name)
            try:
                await asyncio.sleep(5)
                seen.append("woke")
            finally:
                seen.append("finally")

        async def main(node):
            asyncio.get_running_loop().call_later(2, seen.append, "timer")
            await asyncio.gather(work("one"), work("two"))

        world.spawn("a", main)
        await asyncio.sleep(1)
        world.crash("a")
        await asyncio.sleep(60)
        assert seen == ["one", "two"]
        world.restart("a")
        await asyncio.sleep(1)
        assert seen == ["one", "two"] * 2

    assert run_sim_case(scenario).failure is None


def test_a_process_that_crashes_in_plain_code_has_no_more_effects():
    async def scenario(world):
        def main(node):
            try:
                world.faults = Faults(process_crash=1)
                crash_point()
                world.record("survived")
            finally:
                world.stop_faults()
                node.disk.write("farewell", b"")

        node = world.spawn("a", main)
        await asyncio.sleep(0.5)
        assert node.disk.paths() == []

    report = run_sim_case(scenario)
    assert report.failure is None and len(report.injected_faults) == 1
    assert not any(event.name == "survived" for event in report.trace)


def test_a_node_that_is_down_misses_its_messages():
    async def scenario(world):
        heard = []

        async def listen(node):
            while True:
                heard.append((await node.endpoint.receive()).payload)

        world.spawn("b", listen)
        await asyncio.sleep(1)
        world.crash("b")
        world.node("a").endpoint.send("b", "while down")
        await asyncio.sleep(1)
        world.restart("b")
        world.node("a").endpoint.send("b", "after")
        await asyncio.sleep(1)
        assert heard == ["after"]

    assert run_sim_case(scenario).failure is None


def test_automatic_crashes_restart_the_process_until_it_ends():
    async def scenario(world):
        async def main(node):
            world.record("started")
            for _ in range(10):
                await asyncio.sleep(0.001)
            world.record("finished")

        world.spawn("a", main)
        await asyncio.sleep(1000)

    for seed in range(10):
        report = run_sim_case(scenario, seed=seed, faults=Faults(process_crash=0.1))
        names = [event.name for event in report.trace]
        assert report.failure is None and names.count("finished") == 1
        assert names.count("sim.process.start") == len(report.injected_faults) + 1
    assert report.injected_faults


def test_an_error_in_a_process_ends_the_run():
    async def scenario(world):
        world.spawn("a", lambda node: node.disk.read("missing"))
        await asyncio.sleep(10)
        world.record("went on")

    report = run_sim_case(scenario)
    assert report.failure.error_type == "FileNotFoundError" and report.trace[-1].name != "went on"
