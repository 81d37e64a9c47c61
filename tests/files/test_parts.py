"""A folder, a glob or several files as one log."""

import gzip
import os

import pytest

from lzreplay import ReplayHarness, ReplayUsageError
from lzreplay._base.locations import as_seen_from, files_of, one_source
from lzreplay._sources import log_file
from tests.files.logs import EVENTS, RECORDS, Tally, lines, opened, read, refusal, streams_of, write


@pytest.fixture
def logs(tmp_path):
    (folder := tmp_path / "lo,gs").mkdir()
    write(folder, gzip.compress(lines(RECORDS[:1]).encode()), "e.jsonl.2.gz")
    write(folder, RECORDS[1:2], "e.jsonl.1")
    write(folder, RECORDS[2:], "e.jsonl")
    write(folder, b"\0\0\0\1Bud1", ".DS_Store")
    return folder


def test_rotated_parts_are_ordered_by_seq_however_they_are_named(logs):
    (logs / "current").symlink_to("e.jsonl")
    several = one_source(logs.glob("e.*"))
    for source in (logs, f"{logs}/e.*", f"{logs.parent}/**/e.*", several, logs.as_uri()):
        assert read(source) == EVENTS


def test_parts_may_differ_in_format_be_empty_and_lie_in_folders(logs):
    (logs / "2025" / "01").mkdir(parents=True)
    write(logs / "2025" / "01", 'seq,name,payload\n8,late,"""5"""\n', "a.csv")
    write(logs / "2025", [{"seq": 9, "name": "later", "payload": "5"}], "b")
    write(logs, "", "_SUCCESS")
    assert read(logs) == [*EVENTS, (8, "late", "5"), (9, "later", "5")]


def test_a_fingerprint_outlives_rotation_and_workers_share_the_parts(logs, tmp_path):
    ReplayHarness(Tally).verify(logs, ReplayHarness(Tally).record(write(tmp_path, RECORDS)))
    with opened(logs) as session, session.for_workers()() as worker:
        assert streams_of(worker.source) == {"log": EVENTS}


def test_what_matches_nothing_is_an_error(logs):
    assert "no file matches" in refusal(f"{logs}/*.csv")
    assert "gone.jsonl: No such file" in refusal(one_source([logs / "e.jsonl", "gone.jsonl"]))
    (logs / "empty").mkdir()
    assert "holds no files" in refusal(logs / "empty")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Read me first\n", "neither JSON nor"),
        (gzip.compress(lines(RECORDS).encode())[:-9], "cut short"),
        (RECORDS[1:2], "seq 2 appears twice"),
        ([{"name": "a"}], "no order of their own"),
    ],
    ids=["other", "cut", "repeated", "unnumbered"],
)
def test_a_bad_part_is_named_and_never_skipped(logs, content, cause):
    os.utime(part := write(logs, content, "f"), (0, 0))
    message = refusal(logs)
    assert message.startswith(str(part))
    assert cause in message


def test_a_part_that_cannot_be_reached_is_an_error(logs, monkeypatch):
    (logs / "e.jsonl.3").symlink_to("gone")
    for source in (logs, f"{logs}/e.*"):
        assert "e.jsonl.3: No such file" in refusal(source)

    def refuse(folder):
        raise PermissionError(13, "Permission denied", folder)

    # Unlike a file's mode, this also stops root.
    monkeypatch.setattr(os, "listdir", refuse)
    assert "Permission denied" in refusal(f"{logs.parent}/*/e.jsonl")


def test_a_gap_among_numbered_parts_is_listed(logs):
    (logs / "e.jsonl.1").unlink()
    harness = ReplayHarness(Tally)
    harness.record(logs)
    assert harness.report.notes["parts_not_found"] == {str(logs / "e.jsonl.1")}


def test_rotation_during_the_reading_is_noticed(logs, monkeypatch):
    def rotate_and_open(path, open_part=log_file._opened):
        write(logs, "", "new").replace(logs / "e.jsonl.1")
        return open_part(path)

    monkeypatch.setattr(log_file, "_opened", rotate_and_open)
    assert "was rotated" in refusal(logs)


def test_a_name_that_looks_like_a_glob_is_taken_as_it_is(tmp_path):
    odd = [write(tmp_path, RECORDS[n : n + 1], name) for n, name in enumerate(["a[1].jsonl", "{b,c}", "*"])]
    assert read(odd[2]) == EVENTS[2:]
    assert read(one_source(odd[:2])) == EVENTS[:2]


@pytest.mark.parametrize("source", ["e.jsonl*", "{e.jsonl,e.jsonl.*}", "."])
def test_parts_are_still_found_after_a_change_of_folder(logs, source):
    assert len(files_of(as_seen_from(str(logs), source))) == 3


def test_no_output_replaces_a_part(logs):
    for source in (logs, f"{logs}/e.*", [logs / "e.jsonl", logs / "e.jsonl.1"]):
        with pytest.raises(ReplayUsageError, match="is an input"):
            ReplayHarness(Tally).export(source, logs / "e.jsonl.1", overwrite=True)
    assert read(logs) == EVENTS


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        ("8.json 10.json", "9.json"),
        ("part-00000-a1-c000.json part-00002-a1-c000.json.gz", "part-00001-a1-c000.json"),
        ("e-2024-01-30.json e-2024-02-01.json e-2024-02-03.json", "e-2024-02-02.json"),
        ("e.1 e.5", "e.2 e.3 e.4"),
        ("e-20240131.json e-20240201.json order-17.json order-42.json", ""),
    ],
)
def test_a_missing_page_is_listed_and_dates_and_ids_are_no_pages(tmp_path, names, missing):
    for seq, name in enumerate(names.split()):
        write(tmp_path, [{"seq": seq, "name": "a"}], name)
    harness = ReplayHarness(Tally)
    harness.record(tmp_path)
    found = harness.report.notes.get("parts_not_found", set())
    assert found == {str(tmp_path / name) for name in missing.split()}
