"""`--reach` agrees with coverage.py, and works beside it."""

import json
import subprocess
import sys

import coverage
import pytest

from lzreplay import Check, Record, run
from tests.proof.conftest import Project
from tests.subjects import Till, sales

STOCK = """
import contextlib

class Stock:
    def __init__(self):
        self.count = 0

    def apply(self, event):
        with contextlib.suppress(KeyError):
            if event.payload > 100:
                raise KeyError
        for step in steps(event.payload):
            if step == 7:
                break
            self.count += (
                step
                if step > 1
                else sum(one for one in range(3))
            )
        else:
            self.count += 1
        match event.name:
            case "lost":
                self.count = 0
            case "added":
                pass
        try:
            self.share = 1 / event.payload
        except ZeroDivisionError:
            self.share = None
        finally:
            self.count += 1
        if event.payload == 3:
            return
        while self.count > 10:
            self.count -= 10

    def order(self):
        return "a command"

def steps(most):
    if most < 0:
        return
    yield from range(most)
"""
PAYLOADS = [0, 3, 6]
TEST = f"""
from types import SimpleNamespace

from lzreplay import ReplayHarness
from stock import Stock

def test_stock():
    ReplayHarness(Stock, reach_data="ours").record("log.jsonl")
    Stock().order()

if __name__ == "__main__":
    stock = Stock()
    for payload in {PAYLOADS}:
        stock.apply(SimpleNamespace(name="added", payload=payload))
"""


def measured(folder, data_file):
    """The lines and branches of each function, as coverage.py reads them from a data file."""
    reader = coverage.Coverage(data_file=str(folder / data_file), config_file=False)
    reader.load()
    reader.json_report([str(folder / "stock.py")], outfile=str(folder / "report.json"))
    [file] = json.loads((folder / "report.json").read_text())["files"].values()
    return {name: one for name, one in file["functions"].items() if name}


def test_lines_and_branches_are_those_that_coverage_finds(tmp_path):
    pytest.importorskip("pytest_cov")
    project = Project(tmp_path)
    project.write("stock.py", STOCK)
    project.write("test_stock.py", TEST)
    project.write_log(*({"seq": seq, "name": "added", "payload": one} for seq, one in enumerate(PAYLOADS)))
    for command in (
        "coverage run --branch --data-file=alone --include=stock.py test_stock.py",
        "pytest -q -p pytest_cov --cov=stock --cov-branch --cov-report= -p no:cacheprovider",
    ):
        alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        subprocess.run([sys.executable, "-m", *command.split()], cwd=tmp_path, check=True, env=alone)
    expected, ours, theirs = (measured(tmp_path, name) for name in ("alone", "ours", ".coverage"))
    assert ours == expected
    assert theirs.pop("Stock.order")["executed_lines"] == [38]
    assert expected.pop("Stock.order")["missing_lines"] == [38]
    assert theirs == expected

    project.write_log(
        *(
            {"stream": id, "seq": 0, "name": "added", "payload": one}
            for id, one in zip("abc", PAYLOADS, strict=True)
        )
    )
    code, report = project.run(
        "record",
        "stock:Stock",
        "log.jsonl",
        "-o",
        "a.lzfp",
        "--reach",
        "--jobs",
        "2",
        "--stream-field",
        "stream",
    )
    totals = [one["summary"] for one in expected.values()]
    assert (code, report["streams"]) == (0, 3)
    assert report["reach"]["lines"] == {
        "reached": sum(one["covered_lines"] for one in totals),
        "total": sum(one["num_statements"] for one in totals),
        "unreached": [f"stock.py:{line}" for line in (10, 13, 23, 42)],
    }
    assert report["reach"]["branches"] == {
        "reached": sum(one["covered_branches"] for one in totals),
        "total": sum(one["num_branches"] for one in totals),
        "partial": [f"stock.py:{line}" for line in (9, 12, 22, 24, 41)],
    }


def test_the_data_file_replaces_only_an_earlier_one(tmp_path):
    check = Check(Till, sales(2), reach_data=tmp_path / "data")
    assert [run(check, Record()).outcome for _ in range(2)] == ["recorded", "recorded"]
    (tmp_path / "data").write_text("events")
    [(_, error)] = run(check, Record()).errors
    assert "--reach-data will not replace it" in str(error)
    assert (tmp_path / "data").read_text() == "events"
