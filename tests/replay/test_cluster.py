import threading
import time

import pytest

from lzreplay import ReplayHarness, ReplayWorkerError
from tests.subjects import Project, Till

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
def cluster():
    settings = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 60,
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **settings) as cluster:
        yield cluster


def slow_till(started):
    class Slow(Till):
        def apply(self, event):
            started.touch()
            time.sleep(0.2)
            super().apply(event)

    return Slow


def record_while(interruption, cluster, folder):
    started = folder / "started"

    def interrupt():
        deadline = time.monotonic() + 60
        while not started.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        interruption()

    thread = threading.Thread(target=interrupt)
    thread.start()
    try:
        harness = ReplayHarness(slow_till(started), scheduler=cluster.scheduler_address, stream_field="till")
        return harness.record(folder / "log.jsonl")
    finally:
        thread.join()


def test_work_is_retried_when_a_dask_worker_leaves(cluster, tmp_path):
    Project(tmp_path, tills=4, events=2)
    fingerprint = record_while(lambda: cluster.scale(1), cluster, tmp_path)
    assert fingerprint == ReplayHarness(Till, stream_field="till").record(tmp_path / "log.jsonl")


def test_a_cluster_left_with_no_workers_is_an_error(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("lzreplay._check.cluster.NO_WORKERS_TIMEOUT_S", 1)
    Project(tmp_path, tills=8, events=2)
    with pytest.raises(ReplayWorkerError, match="no workers"):
        record_while(lambda: cluster.scale(0), cluster, tmp_path)


def test_a_lost_scheduler_is_an_error(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("lzreplay._check.cluster.CONNECT_TIMEOUT_S", 2)
    Project(tmp_path, tills=8, events=2)
    with pytest.raises(ReplayWorkerError, match="Dask"):
        record_while(cluster.close, cluster, tmp_path)
