import json
import sqlite3
from contextlib import closing

import pytest

from lzreplay.testing import check_driver, check_source
from tests.aggregates.models import KEY, Meters, Totals
from tests.subjects import Till, sales
from tests.support import ROOT
from tests.temporal.histories import HISTORIES

RECORDS = [{"till": seq % 2, "seq": seq, "name": "sale", "payload": {"cents": seq}} for seq in range(6)]


def test_a_log_in_memory_and_plain_subjects():
    check_source(sales(4))
    check_driver(Till, sales(4))


def test_log_files(tmp_path):
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    check_source(tmp_path / "log.jsonl", stream_field="till")


def test_outboxes(tmp_path):
    with closing(sqlite3.connect(tmp_path / "tills.db")) as database, database:
        database.execute("CREATE TABLE outbox (till INTEGER, seq INTEGER, name TEXT, payload TEXT)")
        rows = [(one["till"], one["seq"], one["name"], json.dumps(one["payload"])) for one in RECORDS]
        database.executemany("INSERT INTO outbox VALUES (?, ?, ?, ?)", rows)
    check_source(tmp_path / "tills.db", table="outbox", stream_field="till")


@pytest.mark.parametrize(("subject", "options"), [(Meters, {}), (Totals, {"application": Meters})])
def test_event_stores(monkeypatch, subject, options):
    monkeypatch.setenv("CIPHER_KEY", KEY["CIPHER_KEY"])
    store = ROOT / "tests" / "golden" / "aggregates" / "meters.db"
    check_source(store, subject, **options)
    check_driver(subject, store, **options)


def test_workflow_histories(monkeypatch):
    monkeypatch.chdir(ROOT)
    check_source(HISTORIES)
    check_driver("tests.cases.temporal.workflows:OrderSaga", HISTORIES / "order-ok.json")
