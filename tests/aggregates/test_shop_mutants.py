"""Each bug in the shop is caught by each check that lists it, and no harmless edit is."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.aggregates.stores import KINDS, contents, new_store
from tests.shop import APP, MUTANTS, copy_shop, fill_store, stream_of
from tests.support import lzreplay, lzreplay_json

CHECKS = Path(__file__).with_name("shop_checks.py")
# A seed under which a set of the shop's tags is not in sorted order by chance.
HASH_SEED = {"PYTHONHASHSEED": "1"}


def of_kind(kind):
    return [name for name, mutant in MUTANTS.items() if mutant["kind"] == kind]


@pytest.fixture(scope="module", params=KINDS)
def old(request, tmp_path_factory):
    """The kind of store, the one that the unedited shop wrote, and its fingerprint."""
    folder = copy_shop(tmp_path_factory.mktemp("old"))
    with ExitStack() as stack:
        store = new_store(request.param, folder / "shop.db", stack)
        fill_store(folder, env=store.env)
        assert lzreplay("record", APP, store.source, "-o", "shop.lzfp", cwd=folder).returncode == 0
        yield request.param, store.source, folder / "shop.lzfp"


def run_checks(name, old, folder, checks=()):
    kind, source, fingerprint = old
    copy_shop(folder, name)
    with ExitStack() as stack:
        own = new_store(kind, folder / "own.db", stack)
        done = subprocess.run(
            [sys.executable, "-B", CHECKS, source, fingerprint, own.source, *checks],
            cwd=folder,
            env={**os.environ, **own.env, **HASH_SEED, "PYTHONPATH": str(folder)},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_found(findings, where):
    if "event" in where:
        assert where["event"] in {f"v{finding['seq']} {finding['event']}" for finding in findings}
        return
    in_stream = [finding for finding in findings if finding["stream"] == stream_of(where["aggregate"])]
    first = [finding for finding in in_stream if finding["seq"] == in_stream[0]["seq"]]
    assert {finding["seq"] for finding in first} == {where["version"]}
    if "error" in where:
        assert [(f["kind"], f["actual"].partition(":")[0]) for f in first] == [("raised", where["error"])]
    else:
        assert where["attribute"] in [finding["label"] for finding in first]


@pytest.mark.parametrize("name", of_kind("bug"))
def test_a_bug_is_caught_by_each_check_that_lists_it(name, old, tmp_path):
    found = run_checks(
        name, old, tmp_path, sorted(MUTANTS[name]["caught_by"].keys() - {"two_fresh_processes"})
    )
    for check, where in MUTANTS[name]["caught_by"].items():
        if check == "two_fresh_processes":
            _, report = lzreplay_json("prove", APP, old[1], cwd=tmp_path, env=HASH_SEED)
            found[check] = report["findings"]
        assert_found(found[check], where)


@pytest.mark.parametrize("name", of_kind("harmless"))
def test_a_harmless_edit_passes_every_check(name, old, tmp_path):
    assert not any(run_checks(name, old, tmp_path).values())


def test_a_renamed_class_passes_only_with_rename(old, tmp_path):
    verify = ("verify", APP, *old[1:])
    copy_shop(tmp_path, "renamed_value_class")
    assert lzreplay(*verify, cwd=tmp_path).returncode == 1
    assert lzreplay(*verify, "--rename", "Money=Amount", cwd=tmp_path).returncode == 0


def test_one_change_does_not_hide_another_and_the_store_is_left_alone(old, tmp_path):
    before = contents(old[2].parent)
    code, report = lzreplay_json(
        "verify", APP, *old[1:], cwd=copy_shop(tmp_path, "snapshot_stale", "rounding")
    )
    found = [f for f in report["findings"] if f["stream"] == stream_of("Order SO-0")]
    assert (code, report["streams"], report["events"]) == (1, 8, 60)
    assert [(f["seq"], f["event"], f["kind"], f["label"]) for f in found] == [
        (1, "Order.Placed", "unexpected", "refunds"),
        (4, "Order.LineAdded", "value", "tax"),
        (6, "Order.Configured", "snapshot", "tax"),
        (6, "Order.Configured", "snapshot", "refunds"),
    ]
    assert contents(old[2].parent) == before
