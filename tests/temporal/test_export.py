import errno
import os
import subprocess
import sys

import pytest

from lzreplay import ReplaySourceError, ReplayUsageError
from tests.sessions import session_of
from tests.support import lzreplay_json
from tests.temporal.histories import HISTORIES, ODD, ORDER, events_of, log_digests, save


def export(source, destination, *, overwrite=False):
    with session_of(None, source) as session:
        session.source.export(destination, dict.fromkeys(session.stream_ids()), overwrite=overwrite)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.json")}


def test_an_export_has_the_same_logs_and_keeps_payloads_encoded(tmp_path):
    code, report = lzreplay_json("export", ODD, "-o", "out", cwd=tmp_path)
    assert (code, report["streams"]) == (0, 4)
    assert log_digests(tmp_path / "out") == log_digests(ODD)
    [encoded] = (tmp_path / "out").glob("order-codec_*.json")
    assert events_of(encoded) == events_of(ODD / "order-codec.json")


def test_one_run_can_be_exported_as_one_file(tmp_path):
    export(ORDER, tmp_path / "order.json")
    assert events_of(tmp_path / "order.json") == events_of(ORDER)


@pytest.mark.parametrize("hostile", ["../../up", "/etc/cron.d/x", "C:\\x", "..", "CON", "a\0b\n", "é" * 900])
def test_an_id_never_becomes_a_path(hostile, tmp_path):
    for number, suffix in enumerate("aA"):
        events = events_of(HISTORIES / "broadcast.json")
        start = events[0]["workflowExecutionStartedEventAttributes"]
        start |= {"workflowId": hostile, "originalExecutionRunId": hostile + suffix}
        save(tmp_path / "in" / f"{number}.json", events)
    export(tmp_path / "in", tmp_path / "deep" / "out")
    written = [path for path in tmp_path.rglob("*") if path.is_file() and path.parent.name != "in"]
    assert [path.parent for path in written] == [tmp_path / "deep" / "out"] * 2
    assert len({path.name.lower() for path in written}) == 2
    assert log_digests(tmp_path / "deep") == log_digests(tmp_path / "in")


def test_a_folder_in_use_needs_force_and_keeps_its_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("ours")
    with pytest.raises(ReplayUsageError, match="--force"):
        export(ORDER, tmp_path)
    export(ORDER, tmp_path, overwrite=True)
    assert (len(contents(tmp_path)), (tmp_path / "notes.txt").read_text()) == (1, "ours")


def test_a_bad_history_stops_the_export_before_it_writes(tmp_path):
    save(tmp_path / "in" / "a.json", events_of(ORDER))
    save(tmp_path / "in" / "z.json", [])
    (tmp_path / "out").mkdir()
    with pytest.raises(ReplaySourceError, match=r"z\.json"):
        export(tmp_path / "in", tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


DIES_AT_THE_THIRD_FILE = """
import itertools, os, sys
from lzreplay._cli.main import main
calls = itertools.count(1)
os.fsync = lambda _: next(calls) == 3 and os.kill(os.getpid(), 9)
main()
"""


@pytest.mark.parametrize("existing", [False, True])
def test_a_killed_export_leaves_no_part_of_a_file_or_of_a_new_folder(existing, tmp_path):
    out = tmp_path / "out"
    if existing:
        export(HISTORIES, out)
    before = contents(out)
    arguments = ["export", HISTORIES, "-o", out, "--force"]
    assert abs(subprocess.run([sys.executable, "-c", DIES_AT_THE_THIRD_FILE, *arguments]).returncode) == 9
    assert (out.exists(), contents(out)) == (existing, before)
    if existing:
        assert log_digests(out) == log_digests(HISTORIES)


def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    export(save(tmp_path / "early.json", events_of(ORDER)[:25]), tmp_path / "out")
    before = contents(tmp_path / "out")

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for destination in ("out", "new"):
        with pytest.raises(ReplayUsageError, match="No space left"):
            export(ORDER, tmp_path / destination, overwrite=True)
    assert contents(tmp_path / "out") == before
    assert len(list(tmp_path.rglob("*"))) == 3


@pytest.mark.parametrize(("source", "name"), [(ORDER, "order.json"), (HISTORIES, "histories")])
def test_only_its_owner_can_read_an_export(source, name, tmp_path):
    export(source, tmp_path / name)
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
