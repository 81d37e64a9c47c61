import os
import sys

import pytest

from tests.subjects import RECORD, VERIFY
from tests.support import lzreplay, lzreplay_json, suggested


def test_verify_reads_with_the_recorded_options_and_stride(project):
    recording = lzreplay(*RECORD, "--stride", 3, cwd=project.folder)
    assert lzreplay(*suggested(recording.stdout, "verify"), cwd=project.folder).returncode == 0
    code, report = lzreplay_json(*VERIFY, cwd=project.folder)
    assert (code, report["outcome"], report["streams"], report["events"]) == (0, "ok", 3, 12)
    code, report = lzreplay_json(*VERIFY, "--stride", 1, cwd=project.folder)
    assert (code, report["outcome"]) == (3, "stride_mismatch")


def test_a_divergence_is_grouped_and_its_suggestion_accepts_it(recorded):
    recorded.edit("self.count += 1", "self.count += event.seq")
    done = lzreplay(*VERIFY, cwd=recorded.folder)
    assert done.returncode == 1
    assert done.stdout.count("count differs after sale in 3 of 3 streams") == 1
    assert lzreplay(*suggested(done.stdout, "prove"), cwd=recorded.folder).returncode == 0
    assert lzreplay(*suggested(done.stdout, "record"), cwd=recorded.folder).returncode == 0
    assert lzreplay(*VERIFY, cwd=recorded.folder).returncode == 0


def test_json_is_one_object_whatever_the_subject_prints(project):
    lzreplay(*RECORD, "--values", cwd=project.folder)
    noise = "import atexit, os\nprint('hello')\natexit.register(print, 'bye')\nclass Till:"
    project.edit("class Till:", noise)
    project.edit("self.count += 1", "self.count += os.write(1, b'{}')")
    code, report = lzreplay_json(*VERIFY, cwd=project.folder)
    assert code == 1
    wanted = {
        "stream": "till-0",
        "seq": 1,
        "event": "sale",
        "kind": "value",
        "label": "count",
        "path": "count",
    }
    wanted |= {"expected": "1", "actual": "2", "cause": None, "location": None}
    assert wanted.items() <= report["findings"][0].items()


def test_ignore_and_rename_are_reported(recorded):
    recorded.edit("self.total", "self.sum")
    recorded.edit("self.count += 1", "self.count += 2")
    done = lzreplay(*VERIFY, "--rename", "total=sum", "--ignore", "cou*", cwd=recorded.folder)
    assert done.returncode == 0
    assert "Ignored: count" in done.stdout
    assert "total is now sum" in done.stdout


def test_a_divergence_wins_over_an_error_and_both_are_listed(recorded):
    recorded.edit("self.count += 1", "self.count = object() if event.seq == 3 else 0")
    code, report = lzreplay_json(*VERIFY, cwd=recorded.folder)
    assert (code, len(report["findings"]), len(report["errors"])) == (1, 3, 3)


def test_a_mismatch_anywhere_stops_every_replay(recorded):
    recorded.edit("self.count += 1", "open('ran', 'w').close()")
    recorded.rows[-1]["payload"]["cents"] = 1
    recorded.save()
    code, report = lzreplay_json(*VERIFY, cwd=recorded.folder)
    assert (code, report["outcome"], report["findings"]) == (3, "log_mismatch", [])
    assert [mismatch["change"] for mismatch in report["mismatches"]] == ["changed"]
    assert not (recorded.folder / "ran").exists()
    assert lzreplay(*VERIFY, "--bisect", cwd=recorded.folder).returncode == 125


def test_a_lost_stream_is_a_mismatch_even_when_appending_is_allowed(recorded):
    recorded.rows = [row for row in recorded.rows if row["till"] != "till-1"]
    recorded.save()
    code, report = lzreplay_json(*VERIFY, "--allow-appended", cwd=recorded.folder)
    assert (code, report["mismatches"][0]["stream"]) == (3, "till-1")


def test_a_grown_source_is_checked_in_part_then_extended(recorded):
    recorded.rows += [recorded.row("till-0", 5), recorded.row("new", 1), recorded.row("new", 2)]
    recorded.save()
    refused = lzreplay(*VERIFY, cwd=recorded.folder)
    assert refused.returncode == 3
    code, report = lzreplay_json(*suggested(refused.stdout, "verify"), cwd=recorded.folder)
    assert (code, report["events"], report["unchecked"]) == (0, 12, {"streams": 1, "events": 3})
    assert lzreplay(*suggested(refused.stdout, "record"), cwd=recorded.folder).returncode == 0
    extended = (recorded.folder / "till.lzfp").read_bytes()
    lzreplay(*RECORD, "--force", cwd=recorded.folder)
    assert (recorded.folder / "till.lzfp").read_bytes() == extended


def test_extend_does_not_bless_a_change(recorded):
    before = (recorded.folder / "till.lzfp").read_bytes()
    recorded.edit("self.count += 1", "self.count += 2")
    assert lzreplay(*RECORD, "--extend", cwd=recorded.folder).returncode == 1
    assert lzreplay(*RECORD, "--extend", "--ignore", "count", cwd=recorded.folder).returncode == 2
    assert (recorded.folder / "till.lzfp").read_bytes() == before


def test_picking_streams_says_what_was_left(recorded):
    code, report = lzreplay_json(*VERIFY, "--stream", "till-1", cwd=recorded.folder)
    assert (code, report["streams"], report["unchecked"]) == (0, 1, {"streams": 2, "events": 8})
    assert lzreplay(*VERIFY, "--stream", "till-9", cwd=recorded.folder).returncode == 2
    recorded.rows.append(recorded.row("till-9", 1))
    recorded.save()
    assert (
        "none of the"
        in lzreplay(*VERIFY, "--stream", "till-9", "--allow-appended", cwd=recorded.folder).stderr
    )


def test_recording_again_needs_force_and_gives_the_same_bytes(recorded):
    before = (recorded.folder / "till.lzfp").read_bytes()
    refused = lzreplay(*RECORD, cwd=recorded.folder)
    assert (refused.returncode, "--force" in refused.stderr) == (2, True)
    assert lzreplay(*RECORD, "--force", cwd=recorded.folder, env={"PYTHONHASHSEED": "5"}).returncode == 0
    assert (recorded.folder / "till.lzfp").read_bytes() == before


def test_recording_again_does_not_drop_a_secret(project):
    lzreplay(*RECORD, cwd=project.folder, env={"LZREPLAY_KEY": "correct horse"})
    refused = lzreplay(*RECORD, "--force", cwd=project.folder, env={"LZREPLAY_KEY": ""})
    assert (refused.returncode, "LZREPLAY_KEY" in refused.stderr) == (2, True)
    assert lzreplay_json("show", "till.lzfp", cwd=project.folder)[1]["needs_key"] is True


def test_an_export_that_lacks_the_key_is_not_called_changed(recorded):
    lzreplay(
        "export", "log.jsonl", *RECORD[-2:], "--stream", "till-1", "-o", "one.jsonl", cwd=recorded.folder
    )
    done = lzreplay(
        "verify", "till:Till", "one.jsonl", "till.lzfp", "--stream", "till-1", cwd=recorded.folder
    )
    assert (done.returncode, "streams that this source lacks" in done.stderr) == (2, True)


def test_a_mismatch_names_a_reading_option_that_differs(recorded):
    done = lzreplay(*VERIFY, "--name-field", "till", cwd=recorded.folder)
    assert (done.returncode, "the recorded ones: --name-field\n" in done.stdout) == (3, True)


def test_no_output_replaces_an_input(recorded):
    before = {path: path.read_bytes() for path in recorded.folder.iterdir()}
    for command in (
        ("record", "till:Till", "log.jsonl", "-o", "./log.jsonl", "--force"),
        ("export", "log.jsonl", "-o", "log.jsonl", "--force"),
    ):
        assert "is an input" in lzreplay(*command, cwd=recorded.folder).stderr
    for name in ("till.lzfp", "till.py", "log.jsonl"):
        refused = lzreplay(*VERIFY, "--html", name, cwd=recorded.folder)
        assert (refused.returncode, "will not replace it" in refused.stderr) == (2, True)
    assert {path: path.read_bytes() for path in recorded.folder.iterdir()} == before


FULL_DISK = (
    "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN); "
    "resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))"
)


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")
@pytest.mark.parametrize(
    ("fault", "code"), [("raise KeyError", 1), ("import os; os.kill(os.getpid(), 9)", -9), (FULL_DISK, 2)]
)
def test_a_recording_that_fails_midway_leaves_the_earlier_file(recorded, fault, code):
    before = (recorded.folder / "till.lzfp").read_bytes()
    recorded.edit("self.count += 1", f"if event.seq == 3: {fault}")
    done = lzreplay(*RECORD, "--force", cwd=recorded.folder)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False)
    assert (recorded.folder / "till.lzfp").read_bytes() == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("verify", "till:Till"), "Missing argument"),
        (("verify", "till.py", "log.jsonl", "till.lzfp"), "module:name"),
        (("verify", "till:Safe", "log.jsonl", "till.lzfp"), "nothing named 'Safe'"),
        (("verify", "safe:Till", "log.jsonl", "till.lzfp"), "cannot import safe"),
        (("verify", "till:Till", "log.jsonl", "log.jsonl"), "not a fingerprint"),
        (("verify", "till:Till", "log.jsonl", "none.lzfp"), "cannot read the fingerprint none.lzfp"),
        ((*VERIFY, "--rename", "total"), "OLD=NEW"),
        ((*RECORD, "-o", "no/such.lzfp"), "cannot write no/such.lzfp"),
    ],
)
def test_a_mistake_gets_a_message_and_exit_2(recorded, command, message):
    code, report = lzreplay_json(*command, cwd=recorded.folder)
    assert (code, report["outcome"]) == (2, "error")
    assert message in report["errors"][0]["message"]
    assert report.keys() == lzreplay_json(*VERIFY, cwd=recorded.folder)[1].keys()


def test_an_edit_that_cached_bytecode_would_hide_is_seen(project):
    caching, module = {"PYTHONDONTWRITEBYTECODE": ""}, project.folder / "till.py"
    os.utime(module, (1000.1, 1000.1))
    lzreplay(*RECORD, cwd=project.folder, env=caching)
    (cache,) = project.folder.glob("__pycache__/till.*")
    project.edit("self.count += 1", "self.count += 2")
    os.utime(cache, (1000.4, 1000.4))
    os.utime(module, (1000.7, 1000.7))
    assert lzreplay(*VERIFY, "--jobs", 2, cwd=project.folder, env=caching).returncode == 1
    assert lzreplay(*VERIFY, cwd=project.folder, env=caching).returncode == 1


def test_a_subject_that_exits_does_not_pass(recorded):
    recorded.edit("self.count += 1", "import os; os._exit(0)")
    assert lzreplay_json(*VERIFY, cwd=recorded.folder)[1]["findings"][0]["kind"] == "raised"
    recorded.edit("class Till:", "raise SystemExit(0)\nclass Till:")
    assert lzreplay(*VERIFY, cwd=recorded.folder).returncode == 2


def test_users_text_cannot_control_the_terminal(project):
    for row in project.rows:
        row["name"] = "sale\x1b[2J\nok: forged"
    project.save()
    lzreplay(*RECORD, cwd=project.folder)
    project.edit("self.count += 1", "self.count += 2")
    output = lzreplay(*VERIFY, cwd=project.folder).stdout
    assert "count differs after sale\\x1b[2J\\nok: forged" in output


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_progress_and_colour_unless_refused(project, no_color):
    import subprocess

    project.edit("self.count += 1", "import time; time.sleep(0.03)")
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "lzreplay", *RECORD]
    environment = os.environ | {"NO_COLOR": no_color}
    subprocess.run(command, cwd=project.folder, env=environment, stdout=terminal, stderr=terminal, check=True)
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"\rrecording: " in shown
    assert (b"\x1b[" in shown) == (not no_color)


def test_show_describes_a_fingerprint_and_its_checkpoints(project):
    assert lzreplay(*RECORD, "--values", cwd=project.folder).stderr == ""
    _, overview = lzreplay_json("show", "till.lzfp", cwd=project.folder)
    assert (overview["adapter"], overview["options"]) == ("files", {"stream_field": ["till"]})
    assert (overview["streams"], overview["events"], overview["labels"]) == (3, 12, ["count", "total"])
    _, stream = lzreplay_json("show", "till.lzfp", "--stream", "till-1", cwd=project.folder)
    assert stream["checkpoints"][2] == {"seq": 2, "changed": {"count": "2", "total": "300"}}
