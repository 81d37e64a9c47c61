"""Stores that are written while they are read, and work that is spread over processes."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

from lzreplay import ReplayHarness, ReplayLogMismatchError
from tests.aggregates.models import Meters, id_of, write_meters
from tests.sessions import session_of
from tests.support import ROOT, lzreplay_json

METERS = "tests.aggregates.models:Meters"
WRITER = """
import itertools, time
from tests.aggregates.models import *
app = Meters()
for n in itertools.count():
    fill_meters(app, [f"meter {n}"])
    gas = app.repository.get(id_of("gas"))
    gas.read(n)
    app.save(gas)
    if n == 3:
        print(flush=True)
    time.sleep(0.02)
"""


def append_to_gas(env):
    with closing(Meters(env)) as app:
        gas = app.repository.get(id_of("gas"))
        gas.read(5)
        app.save(gas)


def test_recording_beside_a_writer_gives_a_fingerprint_that_passes(store):
    write_meters(store.env)
    command = [sys.executable, "-c", WRITER]
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | store.env, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            fingerprint = ReplayHarness(METERS, jobs=2).record(store.source)
            harness = ReplayHarness(METERS, jobs=2)
            harness.verify(store.source, fingerprint, allow_appended=True)
            assert writer.poll() is None
        finally:
            writer.kill()
    assert harness.report.unchecked_streams > 0
    with pytest.raises(ReplayLogMismatchError, match="grew"):
        ReplayHarness(Meters).verify(store.source, fingerprint)


def test_a_worker_sees_what_the_first_reader_sees(store):
    def seen(session):
        streams = session.source.streams(session.stream_ids())
        return {s.id: ([e.seq for e in s.events()], [e.seq for e in s.snapshots()]) for s in streams}

    write_meters(store.env)
    with session_of(Meters, store.source) as first:
        append_to_gas(store.env)
        write_meters(store.env, ["heat"])
        with first.for_workers()() as worker:
            assert list(seen(first).values()) == [([1, 2, 3, 4, 5], [3])] * 2
            assert seen(worker) == seen(first)


def test_extend_verifies_and_then_adds(store, tmp_path):
    def run(command, *more):
        return lzreplay_json(command, METERS, store.source, *more, cwd=ROOT)

    file = tmp_path / "meters.lzfp"
    write_meters(store.env)
    ReplayHarness(Meters).record(store.source).save(file)
    append_to_gas(store.env)
    write_meters(store.env, ["heat"])
    code, report = run("verify", file, "--allow-appended")
    assert (code, report["events"], report["unchecked"]) == (0, 10, {"streams": 1, "events": 6})
    assert run("record", "-o", file, "--extend")[0] == 0
    code, report = run("verify", file, "--stream", id_of("gas").hex)
    assert (code, report["events"]) == (0, 6)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_processes_and_a_dask_cluster_give_the_same_fingerprint(store):
    distributed = pytest.importorskip("distributed")
    write_meters(store.env, ["gas", "water", "heat"])
    expected = ReplayHarness(METERS).record(store.source)
    assert ReplayHarness(METERS, jobs=2).record(store.source) == expected
    settings = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 60,
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **settings) as cluster:
        assert ReplayHarness(METERS, scheduler=cluster.scheduler_address).record(store.source) == expected
