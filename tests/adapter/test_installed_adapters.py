import sqlite3
from contextlib import closing

import pytest

from tests.support import lzreplay, lzreplay_json

TOTAL = """
class Total:
    total = 0

    def apply(self, event):
        self.total += event.payload["units"]
"""
COUNTING = """
from lzreplay import ReplayEvent
from lzreplay.adapter import Option, Source

class Counting(Source):
    schemes = ("count",)
    options = (Option("table", "Times tables.", shape="many", type=int), Option("upto", "The end.", type=int))

    def stream_ids(self):
        return [str(table) for table in self.request.options["table"]]

    def events(self, stream_id):
        for seq in range(self.request.options["upto"]):
            yield ReplayEvent(seq, "used", {"units": seq * int(stream_id)})
"""


@pytest.fixture(autouse=True)
def modules(tmp_path):
    (tmp_path / "total.py").write_text(TOTAL)
    (tmp_path / "counting.py").write_text(COUNTING)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import no_such_client", "No module named 'no_such_client'"),
        ("raise SystemExit(0)", "SystemExit"),
        ("Counting = object()", "an adapter is a subclass"),
        (COUNTING.replace('"upto"', '"stride"'), "cannot be named 'stride'"),
    ],
    ids=["import", "exit", "no adapter", "a name of ours"],
)
def test_a_broken_adapter_harms_only_those_who_need_it(install, tmp_path, code, cause):
    install(counting="counting:Counting")
    (tmp_path / "counting.py").write_text(code)
    fine = lzreplay("record", "total:Total", "usage.jsonl", "-o", "f", cwd=tmp_path)
    assert (fine.returncode, fine.stderr, "counting" in fine.stdout) == (0, "", False)
    status, report = lzreplay_json("record", "total:Total", "count://", "-o", "g", cwd=tmp_path)
    assert (status, cause in report["errors"][-1]["message"]) == (2, True)


def test_two_adapters_each_keep_their_own_option_of_one_name(install, tmp_path):
    install(counting="counting:Counting")
    with closing(sqlite3.connect(tmp_path / "billing.db")) as database:
        database.executescript(
            "CREATE TABLE outbox (seq INTEGER, name TEXT, payload TEXT);"
            """INSERT INTO outbox VALUES (1, 'used', '{"units": 2}');"""
        )
    assert (
        lzreplay_json("record", "total:Total", "billing.db", "--table", "outbox", "-o", "f", cwd=tmp_path)[0]
        == 0
    )
    flags = "--table", 7, "--table", 8, "--upto", 3
    code, report = lzreplay_json("record", "total:Total", "count://", *flags, "-o", "g", cwd=tmp_path)
    assert (code, report["streams"], report["events"]) == (0, 2, 6)


def test_an_option_that_is_a_number_is_checked_stored_and_applied_again(install, tmp_path):
    install(counting="counting:Counting")
    record = "record", "total:Total", "count://", "-o", "f", "--table", 7, "--upto"
    assert "--upto takes a whole number, not 'ten'" in lzreplay(*record, "ten", cwd=tmp_path).stderr
    assert "--upto was given 2 times" in lzreplay(*record, 3, "--upto", 4, cwd=tmp_path).stderr
    assert lzreplay(*record, 3, cwd=tmp_path).returncode == 0
    code, report = lzreplay_json("verify", "total:Total", "count://", "f", cwd=tmp_path)
    assert (code, report["events"]) == (0, 3)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('options["upto"])', 'options["upto"] - int(stream_id))', "stream 7: it has no events"),
        ("[str(table) for", "[table for", "a stream id of type int"),
    ],
)
def test_a_slip_in_a_source_is_an_error_that_keeps_the_fingerprint(install, tmp_path, old, new, cause):
    install(counting="counting:Counting")
    (tmp_path / "counting.py").write_text(COUNTING.replace(old, new))
    flags = "--table", 1, "--table", 7, "--upto", 3
    done = lzreplay("record", "total:Total", "count://", "-o", "f", *flags, cwd=tmp_path)
    assert (done.returncode, cause in done.stderr, (tmp_path / "f").exists()) == (2, True, False)
