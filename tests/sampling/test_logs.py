import json
import random
from collections import defaultdict
from datetime import date
from decimal import Decimal
from functools import cache

import pytest

from lzreplay import Check, ReplayEvent, ReplayHarness, ReplayLog, Sample, run


@cache
def rate(country):
    return 2 if country == "c3" else 1


class Till:
    def __init__(self):
        self.total = 0

    def apply(self, event):
        sale = event.payload
        if sale.get("note") == "the vip of all":
            self.total += 1000
        self.total += 7 if sale["cents"] == 5001 else sale["cents"] * rate(sale["to"][0]["country"])
        self.total //= sale["cents"] != 5003


def sale(chance, **changes):
    return {
        "cents": chance.randrange(10, 9000, 2),
        "price": f"{chance.uniform(10, 99):.2f}",
        "day": date.fromordinal(738_000 + chance.randrange(300)).isoformat(),
        "note": f"secret {chance.randrange(10**6, 10**7)}",
        "to": [{"country": f"c{chance.randrange(20)}"}],
        "by_customer": {f"secret-{chance.getrandbits(40)}": {"tier": "plain"}},
    } | changes


RARE = {
    "branch": {"cents": 5001},
    "raises": {"cents": 5003},
    "country": {"to": [{"country": "c1"}, {"country": "aq"}]},
    "under-an-id": {"by_customer": {"secret-1": {"tier": "golden"}}},
    "decimal": {"price": "99.995"},
    "date": {"day": "1999-12-31"},
    "shape": {"coupon": None},
    "vip": {"note": "the vip of all"},
}


def write(path, streams):
    with path.open("w") as file:
        for id, events in streams.items():
            for seq, (name, payload) in enumerate(events):
                record = {"lzreplay_event": 1, "stream": id, "seq": seq, "name": name, "payload": payload}
                print(json.dumps(record), file=file)
    return path


def read(path):
    streams = defaultdict(list)
    for record in map(json.loads, path.read_text().splitlines()):
        streams[record.get("stream")].append((record["name"], record["payload"]))
    return streams


@pytest.fixture
def streams():
    rate.cache_clear()
    chance = random.Random(3)
    usual = {f"s{n}": [("sold", sale(chance)) for _ in range(chance.randint(1, 3))] for n in range(160)}
    rare = {id: [("sold", sale(chance)), ("sold", sale(chance, **one))] for id, one in RARE.items()}
    pair = [("sold", sale(chance)), ("swapped", sale(chance))]
    return usual | rare | {"type": pair, "pair": pair[::-1], "long": pair * 20 + pair[:1] * 2}


def sample(source, output, **keywords):
    return run(Check(Till, source).with_keywords(**keywords), Sample(output))


def test_a_sample_has_each_rare_stream_whole_whatever_the_split(streams, tmp_path, monkeypatch):
    source = write(tmp_path / "all.jsonl", streams)
    report = sample(source, tmp_path / "one.jsonl")
    taken = read(tmp_path / "one.jsonl")
    assert report.outcome == "ok"
    assert {*RARE, "pair"} <= taken.keys()
    assert all(events == streams[id] for id, events in taken.items())
    assert report.streams == len(taken) < 80
    assert report.details["added"]["by_hash"] > 0
    assert all(
        one["in_sample"] == one["in_source"] > 0
        for kind, one in report.details["features"].items()
        if kind not in ("mark", "boundary")
    )
    (fault,) = report.notes["faults"]
    assert "raises ZeroDivisionError at" in fault
    assert report.to_json()["reach"]["event_types"]["swapped"] == 22

    monkeypatch.setenv("PYTHONHASHSEED", "7")
    rate.cache_clear()
    assert sample(source, tmp_path / "two.jsonl", jobs=2).details["features"] == report.details["features"]
    assert (tmp_path / "two.jsonl").read_bytes() == (tmp_path / "one.jsonl").read_bytes()


@pytest.mark.parametrize("drawn", [None])
def test_a_hundred_ordinary_streams_are_drawn_but_none_far_longer_than_most(tmp_path):
    event = "sold", sale(random.Random(1))
    streams = {f"s{n}": [event] * (21 if n % 10 == 9 else 2) for n in range(150)}
    report = sample(write(tmp_path / "all.jsonl", streams), tmp_path / "sample.jsonl")
    assert 80 < report.streams <= 100
    assert report.events == 2 * report.streams


def test_a_second_run_keeps_what_is_there_and_adds_only_what_is_new(streams, tmp_path):
    source, output = write(tmp_path / "all.jsonl", streams), tmp_path / "sample.jsonl"
    sample(source, output)
    before, stamp = read(output), output.stat()
    streams |= {f"copy of {id}": events for id, events in streams.items() if id in ("s1", "s2", "type")}
    again = sample(write(source, streams), output)
    assert again.summary.startswith("nothing was added")
    assert (output.stat().st_ino, output.stat().st_mtime_ns) == (stamp.st_ino, stamp.st_mtime_ns)

    del streams["country"]
    streams["new"] = [("voided", streams["s1"][0][1])]
    streams["date"] = [*streams["date"], ("lost", streams["s1"][0][1])]
    assert sample(write(source, streams), output).details["added"] == {
        "streams": 2,
        "events": 2,
        "by_hash": 0,
    }
    assert read(output) == before | {id: streams[id] for id in ("new", "date")}


def test_a_budget_goes_to_code_first_and_the_report_says_what_it_cost(streams, tmp_path):
    source, output = write(tmp_path / "all.jsonl", streams), tmp_path / "sample.jsonl"
    report = sample(source, output, max_events=14)
    assert report.events == sum(map(len, read(output).values())) <= 14
    assert {"branch", "raises", "vip"} <= read(output).keys()
    assert any(one.endswith("values of sold.to[*].country") for one in report.notes["data_over_budget"])
    assert "secret" not in json.dumps(report.to_json())
    assert sample(source, output, max_events=14).summary.startswith("nothing was added")
    enough = sample(source, tmp_path / "more.jsonl", max_events=report.details["events_to_cover_all"])
    assert enough.notes.keys() == {"faults"}

    write(source, {id: streams[id] for id in ("pair", "long")})
    assert "no stream fits" in str(sample(source, tmp_path / "none.jsonl", max_events=1).errors)
    assert not (tmp_path / "none.jsonl").exists()


def test_scrubbing_names_what_it_lost_and_a_second_run_does_not_chase_it(streams, tmp_path):
    def scrub(payload):
        return payload | {"note": "", "price": "1"}

    source, output = write(tmp_path / "all.jsonl", streams), tmp_path / "sample.jsonl"
    report = sample(source, output, scrub=scrub)
    line = Till.apply.__code__.co_firstlineno + 3
    assert [one for one in report.notes["reach_lost"] if one.endswith(f"test_logs.py:{line}")]
    assert len(report.notes["reach_lost"]) == 2
    assert any(one.endswith("extremes of sold.price") for one in report.notes["values_lost"])
    assert "vip of all" not in (text := output.read_text())

    assert "give --scrub again" in str(sample(source, output).errors)
    renamed = {f"new {id}": events for id, events in streams.items()}
    assert sample(write(source, renamed), output, scrub=scrub).summary.startswith("nothing was added")
    assert output.read_text() == text


def long_log(length, **rare_at):
    def payload(seq):
        cents = 5001 if seq == rare_at.get("branch") else 2 + seq % 100 * 100
        return {"cents": cents, "number": seq, "fee": Decimal(seq % 3), "to": [{"country": "c1"}]}

    names = {rare_at.get("type"): "swapped"}
    return ReplayLog([ReplayEvent(seq * 2, names.get(seq, "sold"), payload(seq)) for seq in range(length)])


def test_one_long_log_is_cut_to_the_shortest_prefix_that_covers_it(tmp_path):
    harness, output = ReplayHarness(Till), tmp_path / "sample.jsonl"
    report = harness.sample(long_log(900, branch=300), output, max_events=200)
    assert (report.events, report.details["events_to_cover_all"]) == (200, 301)
    assert any("a branch of the function at" in one for one in report.notes["over_budget"])
    assert harness.sample(long_log(900, branch=300), output).events == len(read(output)[None]) == 301
    assert harness.report.notes["counters"] == {"1 extreme of sold.number"}
    assert harness.sample(long_log(950, branch=300), output).summary.startswith("nothing was added")

    report = harness.sample(long_log(400, type=399), output, overwrite=True)
    assert report.summary.startswith("no shorter prefix covers the log")
    assert len(read(output)[None]) == 400


def test_a_file_that_is_no_sample_and_a_source_that_cannot_be_read_lose_nothing(streams, tmp_path):
    source, theirs = write(tmp_path / "all.jsonl", streams), tmp_path / "theirs.jsonl"
    theirs.write_text(text := json.dumps({"seq": 0, "name": "sold", "payload": streams["s1"][0][1]}))
    assert sample(source, theirs).outcome == sample(source, source).outcome == "error"
    assert theirs.read_text() == text

    class Idle:
        total = 0

        def apply(self, event):
            pass

    assert run(Check(Idle, source), Sample(tmp_path / "idle.jsonl")).outcome == "error"
    assert not (tmp_path / "idle.jsonl").exists()


@cache
def is_heavy(grams):
    return grams > 500


class Meter:
    def __init__(self):
        self.total, self.seen, self.flags, self._reads = 0, defaultdict(int), [], []

    @property
    def next_number(self):
        self._reads.append(len(self._reads))
        return len(self._reads)

    def apply(self, event):
        self.total += event.payload["grams"]
        if self.total >= 1000 and event.payload["lane"] == "fast":
            self.flags.append(min(event.payload["metres"], 700))
        if self.next_number < 0 < self.seen["never"] or is_heavy(event.payload["grams"]):
            self.flags.append(dict(self.seen) or len(self._reads))
        assert len(self._reads) == event.seq + 1 and not self.seen


def test_a_sample_has_the_streams_nearest_to_each_limit_in_the_code(tmp_path):
    chance = random.Random(5)

    def stream(total, lane="fast", metres=None):
        parts = [grams := chance.randrange(200, 600), total - grams]
        return [
            ("sent", {"grams": one, "lane": lane, "metres": metres or chance.randrange(3, 9999, 7)})
            for one in parts
        ]

    streams = {
        f"s{n}": stream(chance.randrange(705, 1400, 10), chance.choice(["fast", "slow"])) for n in range(200)
    }
    streams |= {f"hidden-{total}-{n}": stream(total, "slow") for total in (999, 1000) for n in range(9)}
    near = {
        "under": stream(999),
        "at": stream(1000),
        "over": stream(1001),
        "capped": stream(1205, metres=701),
    }
    source, output = write(tmp_path / "all.jsonl", streams | near), tmp_path / "sample.jsonl"
    report = run(Check(Meter, source), Sample(output))
    assert near.keys() <= read(output).keys()
    assert report.streams < 60
    # Measuring read no property and added no key. What a cache hides is neither wanted nor lost.
    assert not report.notes.keys() & {"faults", "values_lost"}
    assert len({*report.details["features"]["boundary"].values()}) == 1
    assert run(Check(Meter, source), Sample(output)).summary.startswith("nothing was added")
