import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, lzreplay, lzreplay_json

SCENARIOS = """
import asyncio, os, select, tempfile

def two_bugs(world):
    print("noise")
    number = world.choose_int_less_than("number", 10)
    assert number != 3, "three \\x1b[31m"
    assert number != 7, f"seven {world.uuid4()}"

def ambient(world):
    world.record("token", tempfile.mktemp())

def hangs(world):
    world.record("before")
    select.select([], [], [], 600 * world.choose_bool("hang", 0.3))

def dies(world):
    if world.choose_bool("die", 0.3):
        os._exit(0)

def dies_and_fails(world):
    dies(world)
    assert not world.choose_bool("fail", 0.3)

def constant(world):
    world.record("same")

async def threaded(world):
    await asyncio.create_subprocess_exec("true")

RUNS = []
def leaks(world):
    RUNS.append(world.choose_u64("id"))
    assert len(RUNS) < 5

def hashed(world):
    world.record("order", list(set("abcdefghij")))
    assert world.choose_int_less_than("number", 100) < 50
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "cases.py").write_text(SCENARIOS)
    shutil.copy(ROOT / "examples" / "simulation" / "outbox.py", tmp_path)
    return tmp_path


def printed(done, name):
    [command] = re.findall(rf"^ *{name}: lzreplay (.*)$", done.stdout, re.MULTILINE)
    return shlex.split(command)


def search(project, name, *options, **keywords):
    return lzreplay_json("sim", "run", f"cases:{name}", "--seeds", 40, *options, cwd=project, **keywords)


def test_the_outbox_bug_is_found_shrunk_to_one_crash_and_replayed_by_the_printed_commands(project):
    found = lzreplay("sim", "run", "outbox:buggy", "--seeds", 50, "-o", "-my capsules", cwd=project)
    assert found.returncode == 1 and "each_deposit_counts_once at outbox.py:" in found.stdout
    code, report = lzreplay_json(*printed(found, "replay"), cwd=project)
    assert (code, report["exact"], report["findings"][0]["kind"]) == (1, True, "check_failed")

    shrunk = lzreplay(*printed(found, "shrink"), cwd=project)
    assert shrunk.returncode == 0 and shrunk.stdout.count("sim.fault.process.crash") == 1
    assert "already exists" in lzreplay(*printed(found, "shrink"), cwd=project).stderr
    for hash_seed in ("1", "2", "random"):
        code, report = lzreplay_json(
            *printed(shrunk, "replay"), cwd=project, env={"PYTHONHASHSEED": hash_seed}
        )
        [finding] = report["findings"]
        assert (code, report["exact"], finding["injected_faults"]) == (1, True, 1)
        assert finding["message"] == "AssertionError: the balance is 2, not 1"


def test_the_fixed_outbox_passes_a_thousand_seeds(project):
    code, report = lzreplay_json("sim", "run", "outbox:fixed", cwd=project)
    assert (code, report["outcome"], report["streams"]) == (0, "ok", 1000)
    assert not (project / "capsules").exists()


def test_a_search_cut_short_says_so(project):
    code, report = lzreplay_json("sim", "run", "outbox:fixed", "--time-limit", 0.001, cwd=project)
    assert (code, report["streams"], report["seeds_not_run"]) == (0, 1, 999)


def test_each_distinct_failure_gets_one_capsule_whatever_the_number_of_jobs(project):
    code, report = search(project, "two_bugs", "--jobs", 1)
    assert code == 1 and len(report["findings"]) == 2
    shutil.rmtree(project / "capsules")
    assert search(project, "two_bugs", "--jobs", 3) == (code, report)
    assert {str(path.relative_to(project)) for path in (project / "capsules").iterdir()} == {
        finding["capsule"] for finding in report["findings"]
    }
    done = lzreplay("sim", "run", "cases:two_bugs", "--fail-fast", cwd=project)
    assert done.stdout.startswith("divergent: 1 distinct failure") and "stopped early" in done.stdout
    assert "\x1b" not in done.stdout and "noise" not in done.stdout


def test_changed_code_is_refused_by_name_and_followed_if_allowed(project):
    command = shlex.split(search(project, "two_bugs")[1]["findings"][0]["commands"]["replay"])[1:]
    (project / "cases.py").write_text("# moved\n" + SCENARIOS)
    refused = lzreplay(*command, cwd=project)
    assert (
        refused.returncode == 2
        and "build was" in refused.stderr
        and "--allow-changed build" in refused.stderr
    )
    assert lzreplay_json(*command, "--allow-changed", "build", cwd=project)[1]["exact"]
    (project / "cases.py").write_text(SCENARIOS.replace('"number", 10)', '"number", 11)'))
    code, report = lzreplay_json(*command, "--allow-changed", "build", cwd=project)
    [finding] = report["findings"]
    assert (code, report["exact"], report["verdict"], finding["kind"]) == (1, False, "still_there", "raised")


@pytest.mark.parametrize(
    ("name", "kind"), [("ambient", "replay_diverged"), ("hangs", "timeout"), ("dies", "worker_crashed")]
)
def test_a_failure_with_no_capsule_prints_a_command_that_shows_it_again(project, name, kind):
    timeout = ["--timeout", 0.5] if name == "hangs" else []
    code, report = search(project, name, "--fail-fast", *timeout)
    [finding] = report["findings"]
    assert (code, finding["kind"], finding["capsule"], report["errors"]) == (1, kind, None, [])
    code, again = lzreplay_json(*shlex.split(finding["commands"]["run again"])[1:], cwd=project)
    assert (code, again["streams"], again["findings"][0]["kind"]) == (1, 1, kind)


def test_a_search_goes_on_past_a_worker_that_dies(project):
    code, report = search(project, "dies_and_fails", "--seeds", 12, "--jobs", 2)
    seeds = {finding["kind"]: finding["seeds"] for finding in report["findings"]}
    assert (code, report["streams"], report["errors"]) == (1, 12, [])
    assert seeds["worker_crashed"][0] < seeds["raised"][-1]
    shutil.rmtree(project / "capsules")
    assert search(project, "dies_and_fails", "--seeds", 12, "--jobs", 1) == (code, report)


def test_shrink_never_replaces_its_input(project):
    capsule = search(project, "two_bugs")[1]["findings"][0]["capsule"]
    done = lzreplay("sim", "shrink", "cases:two_bugs", capsule, "-o", capsule, "--force", cwd=project)
    assert done.returncode == 2 and "is an input" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_kill_while_a_capsule_is_written_leaves_the_earlier_one_whole(project, call):
    first, second = (finding["capsule"] for finding in search(project, "two_bugs")[1]["findings"])
    earlier = (project / second).read_bytes()
    script = f"""
import os
from lzreplay._cli.main import main
os.{call} = lambda *_: os.kill(os.getpid(), 9)
main()
"""
    command = [
        sys.executable,
        "-c",
        script,
        "sim",
        "shrink",
        "cases:two_bugs",
        first,
        "-o",
        second,
        "--force",
    ]
    assert subprocess.run(command, cwd=project, capture_output=True).returncode == -9
    assert (project / second).read_bytes() == earlier
    assert len(list((project / "capsules").glob("*.json"))) == 2


@pytest.mark.parametrize("options", [("--seed", 2**64), ("--seeds", 2**63), ("--timeout", "inf")])
def test_a_number_out_of_range_is_an_error(project, options):
    done = lzreplay("sim", "run", "cases:two_bugs", *options, cwd=project)
    assert done.returncode == 2 and "must be" in done.stderr and "Traceback" not in done.stderr


def test_a_failure_that_needs_the_earlier_seeds_is_put_down_to_shared_state(project):
    [finding] = search(project, "leaks", "--jobs", 1)[1]["findings"]
    assert (finding["kind"], finding["cause"], finding["capsule"]) == (
        "replay_diverged",
        "shared_state",
        None,
    )


@pytest.mark.parametrize(
    ("name", "message"), [("constant", "made no choice"), ("threaded", "cases.py:"), ("RUNS", "function of")]
)
def test_a_search_that_could_check_nothing_is_an_error(project, name, message):
    code, report = search(project, name)
    assert code == 2 and message in report["errors"][0]["message"]


def test_a_capsule_replays_and_shrinks_under_another_hash_seed(project):
    [finding] = search(project, "hashed", env={"PYTHONHASHSEED": "11"})[1]["findings"]
    elsewhere = {"cwd": project, "env": {"PYTHONHASHSEED": "12"}}
    assert lzreplay_json(*shlex.split(finding["commands"]["replay"])[1:], **elsewhere)[1]["exact"]
    shrunk = lzreplay(*shlex.split(finding["commands"]["shrink"])[1:], **elsewhere)
    assert lzreplay_json(*printed(shrunk, "replay"), **elsewhere)[1]["exact"]


def test_a_hash_seed_that_was_never_known_is_named_as_the_suspect(project):
    script = """
import cases
from lzreplay.sim import *
print(save_capsule(run_sim_case(cases.hashed), ReplayIdentity("my build", "my sut"), "."))
"""
    environment = {**os.environ, "PYTHONHASHSEED": "random"}
    path = subprocess.check_output([sys.executable, "-c", script], cwd=project, env=environment, text=True)
    identity = ["--build", "my build", "--sut", "my sut"]
    [finding] = lzreplay_json("sim", "replay", "cases:hashed", path.strip(), *identity, cwd=project)[1][
        "findings"
    ]
    assert (finding["kind"], finding["cause"]) == ("replay_diverged", "hash_seed")
    assert "PYTHONHASHSEED" in finding["message"]


def test_an_unreadable_capsule_is_an_error_that_names_the_file(project):
    (project / "other.json").write_text(json.dumps({"format": "other"}))
    for name in ("other.json", "missing.json"):
        code, report = lzreplay_json("sim", "replay", "cases:two_bugs", name, cwd=project)
        assert code == 2 and name in report["errors"][0]["message"]


def test_a_configured_simulation_is_run_and_replayed_by_its_name(project):
    (project / "lzreplay.toml").write_text('[checks.two]\nscenario = "cases:two_bugs"\nseeds = 30\nsut = "s"')
    code, report = lzreplay_json("sim", "run", "two", "--jobs", 1, cwd=project)
    assert (code, report["streams"]) == (1, 30)
    assert lzreplay_json("sim", "replay", "two", report["findings"][0]["capsule"], cwd=project)[1]["exact"]


def test_the_setup_is_called_in_each_worker_before_the_scenario_is_imported(project):
    (project / "start.py").write_text("READY = []\ndef up(): READY.append(True)")
    (project / "late.py").write_text("import start\nassert start.READY\ndef run(world): world.uuid4()")
    assert (
        lzreplay("sim", "run", "late:run", "--seeds", 2, "--setup", "start:up", cwd=project).returncode == 0
    )
