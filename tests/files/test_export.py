import gzip
import json
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import msgpack
import pytest

from lzreplay import ReplayEvent, ReplayHarness, ReplayLog, canonical_digest
from lzreplay._sources.exported import write_exported
from lzreplay._sources.json_values import LongNumber
from tests.files.logs import RECORDS, TALLY_MODULE, Tally, export, read, read_streams, refusal, same, write
from tests.support import ROOT, lzreplay

GOLDEN = ROOT / "tests" / "golden" / "export" / "v1.jsonl"
LONG_NUMBER_DIGEST = "02928b1c44507f721a0e6bafaa133ea1b1fae88d9887d7de5a8846ffad657354"
GOLDEN_PAYLOADS = [
    {"plain": [None, True, 1, 1.0, "é"], "$ref": "has company"},
    [2**64, -(2**70), float("inf"), float("nan"), "\ud800", b"\x00\xff"],
    [{"$decimal": "only looks tagged"}, {1: "one", None: "none"}],
    [Decimal("1.50"), LongNumber("0.12345678901234567890123"), UUID(int=7)],
    [datetime(2024, 2, 29, 1, 2, 3, 4), datetime(2024, 1, 1, tzinfo=UTC), date(2024, 1, 1)],
    [time(1, 2, tzinfo=timezone(timedelta(hours=2))), timedelta(days=-1, microseconds=1)],
    [msgpack.Timestamp(1, 999), msgpack.ExtType(5, b"x")],
]
GOLDEN_EVENTS = [(2 * n, "made", payload) for n, payload in enumerate(GOLDEN_PAYLOADS)]


def test_the_golden_file_opens_whole_and_is_still_what_is_written(tmp_path):
    assert same(read_streams(GOLDEN), {"order 1": GOLDEN_EVENTS})
    assert export(GOLDEN, tmp_path / "again.jsonl").read_bytes() == GOLDEN.read_bytes()
    in_memory = ReplayLog(ReplayEvent(*event) for event in GOLDEN_EVENTS)
    assert ReplayHarness(Tally).record(GOLDEN).log_digest == in_memory.digest


def test_a_long_number_keeps_its_digest():
    assert canonical_digest(LongNumber("0.123456789012345678901230")) == LONG_NUMBER_DIGEST


@pytest.mark.parametrize(
    ("name", "parse"),
    [
        ("out", lambda data: [json.loads(line) for line in data.splitlines()]),
        ("out.json", json.loads),
        ("out.JSON.gz", lambda data: json.loads(gzip.decompress(data))),
        ("out.msgpack", lambda data: msgpack.unpackb(b"\x97" + data)),
    ],
)
def test_the_ending_picks_the_format(tmp_path, name, parse):
    first = export(GOLDEN, tmp_path / name).read_bytes()
    assert [record["seq"] for record in parse(first)] == [seq for seq, _, _ in GOLDEN_EVENTS]
    assert same(read_streams(tmp_path / name), read_streams(GOLDEN))
    assert export(GOLDEN, tmp_path / name).read_bytes() == first


def test_a_subset_keeps_its_positions_with_the_original_options_or_none(tmp_path):
    records = [{"k": {"id": "xy"[n % 2]}, "type": "a", "data": json.dumps(str(n))} for n in range(6)]
    options = {
        "stream_field": "k.id",
        "name_field": "type",
        "payload_field": "data",
        "payload_format": "json",
    }
    out = export(write(tmp_path, records), tmp_path / "out.jsonl", {"y": [0, 2]}, **options)
    assert read_streams(out) == read_streams(out, **options) == {"y": [(0, "a", "1"), (2, "a", "5")]}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lzreplay_event": 2}, "Upgrade lzreplay"),
        ({"more": 1}, "and nothing else"),
        ({"payload": {"$os.system": "true"}}, "not a known tag"),
        ({"payload": {"$decimal": "x"}}, "not a valid $decimal"),
        ({"payload": {"$dict": [[1, 1], [1, 2]]}}, "twice"),
    ],
)
def test_a_newer_or_damaged_export_is_refused(tmp_path, change, cause):
    record = {"lzreplay_event": 1, "seq": 0, "name": "a", "payload": None} | change
    assert cause in refusal(write(tmp_path, [record]))


def test_a_value_with_no_tag_is_not_exported(tmp_path):
    with pytest.raises(ValueError, match="holds a set"):
        write_exported(tmp_path / "out", [("log", 0, "a", {1})], overwrite=False)


def test_the_command_writes_what_verify_passes_and_replaces_nothing_unasked(tmp_path):
    write(tmp_path, TALLY_MODULE, "tally.py")
    write(tmp_path, [{"id": f"../{n % 3}", "type": "a", "data": n} for n in range(9)])
    options = ["--stream-field", "id", "--name-field", "type", "--payload-field", "data"]
    assert lzreplay("record", "tally:Tally", "log.jsonl", "-o", "f", *options, cwd=tmp_path).returncode == 0
    command = ["export", "log.jsonl", "-o", "out.jsonl.gz", *options]
    assert lzreplay(*command, cwd=tmp_path).returncode == 0
    assert lzreplay("verify", "tally:Tally", "out.jsonl.gz", "f", "--jobs", 2, cwd=tmp_path).returncode == 0
    assert "already exists" in lzreplay(*command, cwd=tmp_path).stderr


FAULTY_EXPORT = """
import os, resource, signal, sys
from lzreplay._cli.main import main
from lzreplay._sources import exported

def kill_at_the_last_event(payload):
    return payload if payload else os.kill(os.getpid(), signal.SIGKILL)

if sys.argv.pop() == "kill":
    exported.tag = kill_at_the_last_event
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")
@pytest.mark.parametrize(
    ("fault", "events", "exit_code", "message"),
    [("kill", 400, -9, ""), ("full", 100, 2, "cannot write out.jsonl"), ("full", 5000, 2, "TMPDIR")],
)
def test_the_earlier_export_survives_a_kill_and_a_full_disk(tmp_path, fault, events, exit_code, message):
    out = export(write(tmp_path, RECORDS), tmp_path / "out.jsonl")
    before = out.read_bytes()
    write(tmp_path, [*[{"name": "a", "payload": "x" * 1000}] * events, {"name": "last"}])
    command = [
        sys.executable,
        "-B",
        "-c",
        FAULTY_EXPORT,
        "export",
        "log.jsonl",
        "-o",
        out.name,
        "--force",
        fault,
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, out.read_bytes()) == (exit_code, before)
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert len(read(out)) == len(RECORDS)
    drafts = [path.stat().st_size > 0 for path in tmp_path.glob(".lzreplay-*")]
    assert drafts == ([True] if fault == "kill" else [])
