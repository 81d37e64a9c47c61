"""Each command that a report offers does what it is offered for."""

import shutil

import pytest

from tests.fingerprint.test_file import GOLDEN, golden_log
from tests.subjects import RECORD, VERIFY
from tests.support import ROOT, lzreplay, lzreplay_json, suggested

COUNT = "self.count += 1"
MONEY = "class Money:\n    def __init__(self, cents): self.cents = cents\nclass Till:"


def test_recording_again_is_not_offered_for_an_exception(recorded):
    recorded.edit(COUNT, "self.count += 2 // (event.seq - 3)")
    done = lzreplay(*VERIFY, cwd=recorded.folder)
    assert (done.returncode, "count differs" in done.stdout, "--force" in done.stdout) == (1, True, False)


def test_recording_again_clears_a_check_that_renames_a_class_and_ignores_a_lock(project):
    project.edit("class Till:", MONEY)
    project.edit(COUNT, f"{COUNT}; self.last = Money(self.total)")
    lzreplay(*RECORD, cwd=project.folder)
    project.edit("Money", "Amount")
    project.edit(COUNT, "self.count += 2; self.lock = __import__('threading').Lock()")
    check = (*VERIFY, "--rename", "Money=Amount", "--ignore", "lock")
    failed = lzreplay(*check, cwd=project.folder)
    assert (failed.returncode, "last differs" in failed.stdout) == (1, False)
    assert lzreplay(*suggested(failed.stdout, "record"), cwd=project.folder).returncode == 0
    assert lzreplay(*check, cwd=project.folder).returncode == 0


@pytest.mark.parametrize("command", ["verify", "record"])
def test_the_commands_for_a_grown_log_keep_the_renames(recorded, command):
    recorded.rows.append(recorded.row("till-0", 5))
    recorded.save()
    recorded.edit("self.total", "self.sum")
    refused = lzreplay(*VERIFY, "--rename", "total=sum", cwd=recorded.folder)
    assert lzreplay(*suggested(refused.stdout, command), cwd=recorded.folder).returncode == 0


def test_a_version_1_fingerprint_is_upgraded_by_the_command_that_its_report_gives(tmp_path):
    shutil.copy(GOLDEN / "v1.lzfp", tmp_path)
    (tmp_path / "log.jsonl").write_text(
        "".join(
            f'{{"seq": {one.seq}, "name": "{one.name}", "payload": {{"cents": {one.payload["cents"]}}}}}\n'
            for one in golden_log()
        ),
        "utf-8",
    )
    check, options = (
        ("verify", "tests.subjects:Till", "log.jsonl", "v1.lzfp"),
        {"cwd": tmp_path, "env": {"PYTHONPATH": str(ROOT)}},
    )
    old = lzreplay(*check, **options)
    assert (old.returncode, "this version 1 fingerprint lacks" in old.stdout) == (0, True)
    assert lzreplay(*suggested(old.stdout, "record"), **options).returncode == 0
    code, report = lzreplay_json(*check, **options)
    assert (code, report["events"], report["notes"]) == (0, 138, {"between_checkpoints": ["--stride 7"]})
    assert lzreplay_json("show", "v1.lzfp", **options)[1]["version"] == 2


def test_a_page_replaces_an_earlier_page(recorded):
    lzreplay(*VERIFY, "--html", "report.html", cwd=recorded.folder)
    recorded.edit(COUNT, "self.count += 2")
    assert lzreplay(*VERIFY, "--html", "report.html", cwd=recorded.folder).returncode == 1
    assert "count differs" in (recorded.folder / "report.html").read_text()
