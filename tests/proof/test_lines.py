"""The line that a finding names wrote the value, or is called a guess."""

import re
import subprocess
import sys

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayLog

GUESS = "the line is a guess"
# The working tree makes `AMOUNT` 3. The line to be named ends with its subject's name.
SUBJECTS = """
import asyncio, collections, dataclasses, threading, uuid
import lzreplay
AMOUNT = 2

class Large:
    def __init__(self):
        self.n, self.rows = 0, {str(i): {"v": i, "tags": ["a"]} for i in range(20_000)}
    def apply(self, event):
        self.rows["1"]["v"] += 1
        for i in range(3000):
            self.rows[str(i)]["tags"].append("b")
        self.rows["2"]["v"] += AMOUNT  # Large
        self.rows["3"]["v"] += AMOUNT

@dataclasses.dataclass(slots=True)
class Row:
    price: int = 0
    seen: int = 0

class KeyedByUuid:
    def __init__(self):
        self.rows = {}
    def apply(self, event):
        for i in range(2000):
            self.rows[uuid.UUID(int=i)] = Row()
        row = self.rows[uuid.UUID(int=1500)]
        row.price = AMOUNT  # KeyedByUuid
        row.seen += 1

class WrittenThrice:
    total = 0
    def apply(self, event):
        self.total += 1
        self.total += AMOUNT  # WrittenThrice
        self.total += 10

class Appended:
    def __init__(self):
        self.rows = list(range(5000))
    def apply(self, event):
        self.rows.append(0)
        if AMOUNT == 3:
            self.rows.append(list(range(5000)))  # Appended
        self.rows[-1:] = self.rows[-1:]

class UnderAnotherLabel:
    def __init__(self):
        self.lock, self.calls, self.cents = threading.Lock(), 2, 0
    def apply(self, event):
        with self.lock:
            self.calls += 1
            self.cents += AMOUNT  # UnderAnotherLabel
    def observe(self):
        with self.lock:
            return {"total": self.cents}

class LabelsFromData:
    def __init__(self):
        self.counts = collections.Counter()
    def apply(self, event):
        self.counts["a"] += 1
        self.counts["b"] += AMOUNT  # LabelsFromData
    def observe(self):
        return self.counts

class Awaited:
    async def apply(self, event):
        self.total = await asyncio.sleep(0, AMOUNT)  # Awaited
        self.done = True

@dataclasses.dataclass(frozen=True)
class Frozen:
    total: int = 0
    count: int = 0
    def apply(self, event):
        added = dataclasses.replace(self, total=self.total + AMOUNT)  # Frozen
        return dataclasses.replace(added, count=self.count + 1)

def reduce(state, event):
    state = dict(state)
    state["total"] += AMOUNT  # Folded
    return state
Folded = lzreplay.fold({"total": 0}, reduce)

class Array:
    def __init__(self):
        import numpy
        self.grid = numpy.zeros((300, 300))
    def apply(self, event):
        self.grid[7, 7] = AMOUNT
        self.grid[2, 5] = AMOUNT  # Array
        self.grid[0, 0] = 1

class InAThread:
    def work(self):
        self.total = AMOUNT
    def apply(self, event):
        (thread := threading.Thread(target=self.work)).start(); thread.join()  # InAThread

class Computed:
    def __init__(self):
        self.items, self.version = [], 2
    def apply(self, event):
        self.version += 1
        self.items += [0] * AMOUNT  # Computed
    def observe(self):
        return {"count": len(self.items)}
"""
PARCELS = """
    from datetime import date
    from eventsourcing.application import Application
    from eventsourcing.domain import Aggregate, event
    from eventsourcing.persistence import Transcoding

    class DateAsText(Transcoding):
        type, name = date, "date"
        def encode(self, obj): return obj.isoformat()
        def decode(self, data): return date.fromisoformat(data)

    class Parcel(Aggregate):
        def __init__(self, sent):
            self.late, self.sent = False, sent
            self.due = sent.day + 5

        @event("Scanned")
        def scan(self, day):
            if day.day > 10:
                self.late = True

    class Post(Application):
        def register_transcodings(self, transcoder):
            super().register_transcodings(transcoder)
            transcoder.register(DateAsText())
"""


def lines_named(project, subject, source, *more):
    _, report = project.run("compare", subject, source, "--against", "HEAD", *more)
    return {one["label"]: (one["location"], GUESS in (one["detail"] or "")) for one in report["findings"]}


def marked(name):
    (number,) = [at for at, line in enumerate(SUBJECTS.splitlines()) if line.endswith(f"# {name}")]
    return f"subjects.py:{number}"


@pytest.fixture
def changed(project):
    project.write("subjects.py", SUBJECTS)
    project.write_log({"name": "sale"})
    project.commit()
    project.edit("subjects.py", "AMOUNT = 2", "AMOUNT = 3")
    return project


@pytest.mark.parametrize("name", re.findall(r"# (?!Computed|InAThread)(\w+)$", SUBJECTS, re.MULTILINE))
def test_the_line_is_the_one_that_wrote_the_value(changed, name):
    assert list(lines_named(changed, f"subjects:{name}", "log.jsonl").values()) == [(marked(name), False)]


@pytest.mark.parametrize("name", ["Computed", "InAThread"])
def test_a_line_that_was_not_seen_to_write_the_value_is_called_a_guess(changed, name):
    assert list(lines_named(changed, f"subjects:{name}", "log.jsonl").values()) == [(marked(name), True)]


def test_a_stride_does_not_hide_the_line(project):
    source = """
        class Till:
            total = 0
            def apply(self, event):
                if event.name == "refund":
                    self.total -= 2
                else:
                    self.total += 1
    """
    project.write("till.py", source)
    project.write_log(*({"name": "refund" if seq == 3 else "sale"} for seq in range(200)))
    project.commit()
    project.edit("till.py", "-= 2", "-= 200")
    assert lines_named(project, "till:Till", "log.jsonl", "--stride", 150) == {"total": ("till.py:5", False)}


def test_a_write_that_is_no_longer_made_leads_to_the_handler_and_not_to_the_decoding(project, monkeypatch):
    project.write("post.py", PARCELS)
    monkeypatch.setenv("PERSISTENCE_MODULE", "eventsourcing.sqlite")
    monkeypatch.setenv("SQLITE_DBNAME", "post.db")
    fill = "from post import *; p = Parcel(date(2025, 1, 1)); p.scan(date(2025, 1, 15)); Post().save(p)"
    subprocess.run([sys.executable, "-c", fill], cwd=project.folder, check=True)
    project.commit("post.py")
    project.edit("post.py", "> 10", "> 20")
    project.edit("post.py", "+ 5", "+ 6")
    assert lines_named(project, "post:Post", "post.db") == {
        "due": ("post.py:14", False),
        "late": ("post.py:18", True),
    }


def test_a_write_of_the_value_that_was_there_is_not_said_to_be_missing(project):
    project.write(
        "till.py", "class Till:\n    total = 0\n    def apply(self, e): self.total += e.payload % 9\n"
    )
    project.write_log({"name": "sale", "payload": 1}, {"name": "sale", "payload": 5})
    project.commit()
    project.edit("till.py", "% 9", "% 5")
    (finding,) = project.run("compare", "till:Till", "log.jsonl", "--against", "HEAD")[1]["findings"]
    assert finding["detail"] == f"only the revision changes the value here; {GUESS}"


class FirstTag:
    def __init__(self):
        self.rows = {number: {"tag": None, "visits": 0} for number in range(20_000)}

    def apply(self, event):
        for number in range(100):
            self.rows[number]["visits"] += 1
        self.rows[500]["tag"] = next(iter({"red", "green", "blue", "black", "white"}))
        self.rows[501]["visits"] += 1


def test_prove_names_the_line_in_a_large_state_too():
    with pytest.raises(ReplayDivergenceError) as caught:
        ReplayHarness(FirstTag).prove(ReplayLog.from_records([("visit", None)]))
    (finding,) = caught.value.divergences
    assert finding.location.endswith(f":{FirstTag.apply.__code__.co_firstlineno + 3}")
    assert (finding.cause, GUESS in finding.detail) == ("hash_seed", False)


def test_a_finding_that_is_no_exception_is_not_said_to_be_raised(project):
    source = """
        import os, subprocess, sys
        class Till:
            def apply(self, event):
                self.sales = 1
                if os.environ.get("TILL_PRINTS"):
                    subprocess.run([sys.executable, "-c", ""])
    """
    project.write("till.py", source)
    project.write_log({"name": "sale"})
    (finding,) = project.run("prove", "till:Till", "log.jsonl")[1]["findings"]
    assert (finding["kind"], finding["location"]) == ("stopped", "till.py:5")
    assert "raised" not in finding["detail"]
