"""A pass names what could not be varied, never says that it was, and leaves out libraries' noise."""

import asyncio
import ctypes
import gc
import itertools
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import cachetools
import msgspec
import numpy
import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness
from tests.proof import subjects as s
from tests.shop import sqlite_env

OFFERS = """
    import pydantic

    class Offer(pydantic.BaseModel):
        until: pydantic.FutureDate

    class Offers:
        def __init__(self):
            self.live = []

        def apply(self, event):
            self.live.append(Offer(**event.payload))

    class Counter:
        def apply(self, event):
            self.last = event.seq
"""
VALIDATED_EVENTS = """
    import pydantic
    from eventsourcing.application import Application
    from eventsourcing.domain import Aggregate
    from eventsourcing.persistence import Transcoding

    class Terms(pydantic.BaseModel):
        until: pydantic.FutureDate

    class TermsAsText(Transcoding):
        type, name = Terms, "terms"
        encode, decode = staticmethod(Terms.model_dump_json), Terms.model_validate_json

    class Offer(Aggregate):
        def __init__(self, terms):
            self.terms = terms

    class Offers(Application):
        def register_transcodings(self, transcoder):
            super().register_transcodings(transcoder)
            transcoder.register(TermsAsText())
"""


def notes_of(subject, **options):
    harness = ReplayHarness(subject)
    harness.prove(s.log(), **{"fresh": False, **options})
    return {topic: sorted(items) for topic, items in harness.report.notes.items() if topic != "skipped"}


def test_a_clock_in_compiled_code_is_named_and_not_said_to_be_varied(project):
    project.write("app.py", OFFERS)
    project.write_log({"name": "offered", "payload": {"until": "2999-01-01"}})
    code, report = project.run("prove", "app:Offers", "log.jsonl")
    assert (code, sorted(report["notes"])) == (0, ["not_varied", "skipped"])
    assert report["notes"]["not_varied"] == [
        "the clock and whatever else pydantic_core reads in compiled code (app.py:11)"
    ]


def test_so_is_one_that_validates_stored_events(project):
    project.write("app.py", VALIDATED_EVENTS)
    store = sqlite_env(project.folder / "offers.db")
    fill = "import app; app.Offers().save(app.Offer(app.Terms(until='2999-01-01')))"
    subprocess.run([sys.executable, "-c", fill], cwd=project.folder, env=os.environ | store, check=True)
    code, report = project.run("prove", "app:Offers", "offers.db")
    assert (code, report["notes"]["not_varied"]) == (
        0,
        ["the clock and whatever else pydantic_core reads in compiled code (app.Terms)"],
    )


def test_what_a_library_reads_to_set_itself_up_is_not_listed(project):
    project.write("app.py", OFFERS)
    project.write_log({"name": "offered"})
    assert list(project.run("prove", "app:Counter", "log.jsonl")[1]["notes"]) == ["skipped"]


def test_what_a_callback_of_the_garbage_collector_reads_is_not_the_subjects(request):
    def monitor(phase, info):
        time.perf_counter()

    class Collecting(s.Sound):
        def add(self, payload):
            self.value = payload["n"]
            gc.collect(0)

    gc.callbacks.append(monitor)
    request.addfinalizer(lambda: gc.callbacks.remove(monitor))
    assert notes_of(Collecting) == {}


class Racing(s.Sound):
    async def step(self, name, seconds):
        await asyncio.to_thread(time.sleep, seconds)
        self.value = name

    async def apply(self, event):
        if event.name == "add":
            await asyncio.gather(self.step("price", 0), self.step("stock", 0.2))


class Today(s.Sound):
    def add(self, payload):
        self.value = numpy.datetime64("today") > numpy.datetime64("2001-01-01")


class ThroughC(s.Sound):
    def add(self, payload):
        self.value = ctypes.CDLL(None).time(None) > 0


class Expiring(s.Sound):
    def add(self, payload):
        recent = cachetools.TTLCache(10, ttl=60)
        recent["n"] = payload["n"]
        self.value = recent.get("n")


class Looks(s.Sound):
    def add(self, payload):
        self.value = os.path.exists("maintenance.flag")


class Absolute(s.Sound):
    def add(self, payload):
        self.value = os.path.abspath("orders")


@pytest.mark.parametrize(
    ("subject", "named"),
    [
        (Racing, "the order in which threads run"),
        (Today, "the clock and whatever else numpy reads in compiled code"),
        (ThroughC, "the clock and whatever else ctypes reads in compiled code"),
        (Expiring, "the timer that cachetools reads"),
        (Looks, "maintenance.flag"),
        (Absolute, "the working directory"),
    ],
)
def test_an_input_that_cannot_be_varied_is_named(subject, named):
    notes = notes_of(subject)
    assert {item.partition(" (")[0] for item in notes["not_varied"]} == {named}
    assert "read_without_effect" not in notes


def test_a_files_name_is_withheld_like_a_value():
    harness = ReplayHarness(Looks, redact=True)
    harness.prove(s.log(), fresh=False)
    assert [item.partition(" (")[0] for item in harness.report.notes["not_varied"]] == ["a file"]


def test_compiled_code_that_cannot_read_the_clock_is_not_named():
    class Decodes(s.Sound):
        def add(self, payload):
            self.value = msgspec.json.decode(b"[1]")

    assert notes_of(Decodes) == {}


def test_a_race_is_put_down_to_timing_whichever_run_it_happens_in(tmp_path):
    class Debounced(s.Sound):
        async def apply(self, event):
            if event.name == "add":
                asyncio.get_running_loop().call_later(0.0001, int)
                # Stands for a timer that is late now and then.
                self.value = next(lateness)

    lateness = itertools.chain([0, 1, 0, 0, 0, 0, 0, 1], itertools.repeat(0))
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(Debounced).prove(s.log(), fresh=False)
    assert caught.value.first.cause == "timers"
    assert caught.value.first.location.endswith(f":{Debounced.apply.__code__.co_firstlineno + 2}")


def test_a_mapping_whose_order_follows_the_hash_seed_is_listed_with_its_line(project):
    project.write(
        "app.py",
        """
        class Waitlist:
            def __init__(self):
                self.rooms, self.steady = {"all": [{}]}, {}

            def apply(self, event):
                self.rooms["all"][0].clear()
                for who in set(event.payload):
                    self.rooms["all"][0][who] = event.seq
                self.steady = dict.fromkeys(event.payload)
        """,
    )
    project.write_log({"name": "joined", "payload": ["ann", "bob", "cy"]}, {"name": "joined", "payload": []})
    code, report = project.run("prove", "app:Waitlist", "log.jsonl")
    assert (code, report["notes"]["mappings_whose_order_follows_the_hash_seed"]) == (0, ["rooms (app.py:8)"])
    assert report["notes"]["not_varied"] == ["orders of sets beyond those of 9 hash seeds (app.py:5)"]


def test_a_race_in_a_pool_is_not_put_down_to_the_ids_and_timers_that_threads_read():
    class Gathers(s.Sound):
        def add(self, payload):
            with ThreadPoolExecutor(2) as pool:
                # Stands for tasks that never end in the same order.
                self.value = [one.result() for one in as_completed([pool.submit(next, turns)], timeout=60)]

    turns = itertools.count()
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(Gathers).prove(s.log(), fresh=False)
    assert caught.value.first.cause == "concurrency"
