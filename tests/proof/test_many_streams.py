import os
import subprocess
import sys

import distributed
import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness
from lzreplay._proof.running import batches

FIRST_PRICE_WINS = """
    PRICES = {}

    class Till:
        def apply(self, event):
            self.price = PRICES.setdefault("tea", event.payload)
"""


def write_tills(project, tills):
    project.write_log(
        *({"till": f"{number:03}", "name": "sale", "payload": number} for number in range(tills))
    )


def test_a_cache_that_one_stream_fills_for_another_is_found_and_shrunk_to_two(project):
    project.write("app.py", FIRST_PRICE_WINS)
    write_tills(project, 3)
    code, report = project.run("shrink", "app:Till", "log.jsonl", "--stream-field", "till")
    assert (code, len(report["kept"])) == (1, 2)
    assert {(one["cause"], one["location"]) for one in report["findings"]} == {("shared_state", "app.py:5")}
    assert "reverse order" in report["findings"][0]["detail"]


def test_jobs_share_the_streams(project, monkeypatch):
    class Till:
        def apply(self, event):
            self.last = os.getpid() if event.payload == 3 else event.payload

    monkeypatch.setattr(batches, "MOST_STREAMS_PROVED", 2)
    write_tills(project, 4)
    harness = ReplayHarness(Till, stream_field="till", jobs=2)
    with pytest.raises(ReplayDivergenceError) as caught:
        harness.prove(project.folder / "log.jsonl")
    assert [(one.stream, one.cause) for one in caught.value.divergences] == [("003", "process")]
    assert harness.report.streams == 4
    assert harness.report.notes["skipped"] == {"effects between streams in different batches of up to 2"}


RARE = """
    import datetime

    class Till:
        def apply(self, event):
            self.number, tags = event.payload["number"], event.payload["tags"]
            self.first = {first}
"""


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        ("max(set(tags.split()), key=len)", "hash_seed"),
        ("(datetime.date.today().year, self.number) == (2012, 333)", "clock"),
    ],
)
def test_one_stream_among_many_that_take_the_same_branches_gets_every_variation(project, first, cause):
    """Only in 333 are the two tags equally long, and they have one order under the first six hash seeds."""
    project.write("app.py", RARE.format(first=first))
    payloads = ({"number": number, "tags": "a12 b12" if number == 333 else "a b12"} for number in range(450))
    project.write_log(*({"till": f"{one['number']:03}", "name": "sale", "payload": one} for one in payloads))
    code, report = project.run("prove", "app:Till", "log.jsonl", "--stream-field", "till")
    assert (code, [(one["stream"], one["cause"]) for one in report["findings"]]) == (1, [("333", cause)])


def test_objects_lie_elsewhere_even_in_a_late_stream(project):
    order = "sorted(range(6), key=list(map(id, [Till() for _ in range(6)])).__getitem__)"
    project.write("app.py", RARE.format(first=f"self.number == 333 and {order}"))
    payloads = ({"number": number, "tags": ""} for number in range(450))
    project.write_log(*({"till": f"{one['number']:03}", "name": "sale", "payload": one} for one in payloads))
    code, report = project.run("prove", "app:Till", "log.jsonl", "--stream-field", "till")
    found = [(one["stream"], one["cause"]) for one in report["findings"]]
    assert (code, found) == (1, [("333", "object_identity")])


SET_IN_A_SNAPSHOT = """
    from eventsourcing.application import Application
    from eventsourcing.domain import Aggregate

    class Post(Aggregate):
        def __init__(self, tags):
            self.tags, self.longest = tags, max(sorted(set(tags.split())), key=len)

        class Snapshot(Aggregate.Snapshot):
            def mutate(self, _):
                post = super().mutate(None)
                post.longest = max(set(post.tags.split()), key=len)
                return post

    class Blog(Application):
        is_snapshotting_enabled = True

    def fill():
        blog = Blog({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "blog.db"})
        for tags in ["a b12"] * 30 + ["a12 b12"]:
            blog.save(post := Post(tags))
            blog.take_snapshot(post.id)
        print(post.id)
"""


def test_the_snapshots_of_every_stream_are_checked_under_every_hash_seed(project):
    """The replay never differs. One snapshot loads wrongly, and under none of the first six seeds."""
    project.write("app.py", SET_IN_A_SNAPSHOT)
    fill = [sys.executable, "-c", "import app; app.fill()"]
    odd = subprocess.check_output(fill, cwd=project.folder, text=True).strip()
    code, report = project.run("prove", "app:Blog", "blog.db")
    found = [(one["stream"], one["kind"], one["cause"]) for one in report["findings"]]
    assert (code, found) == (1, [(odd, "snapshot", "hash_seed")])


def test_jobs_do_not_part_streams_that_affect_each_other(project):
    project.write("app.py", FIRST_PRICE_WINS.replace('"tea"', "event.payload % 209"))
    write_tills(project, 210)
    code, report = project.run("prove", "app:Till", "log.jsonl", "--stream-field", "till", "--jobs", 2)
    assert (code, {one["stream"] for one in report["findings"]}) == (1, {"000", "209"})


@pytest.fixture
def scheduler():
    settings = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 60,
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **settings) as cluster:
        yield cluster.scheduler_address


def test_a_cluster_gives_the_fingerprint_that_record_does(project, scheduler):
    class Till:
        def apply(self, event):
            self.last = event.payload

    write_tills(project, 3)
    log = project.folder / "log.jsonl"
    proved = ReplayHarness(Till, stream_field="till", scheduler=scheduler).prove(log)
    assert proved == ReplayHarness(Till, stream_field="till").record(log)
