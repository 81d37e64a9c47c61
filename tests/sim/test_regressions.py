import asyncio
import re
import runpy
import shlex

import pytest

from lzreplay.sim import (
    Faults,
    ReplayCapsule,
    ReplayIdentity,
    SimCase,
    follow_capsule,
    search_seeds,
)
from tests.support import ROOT, lzreplay, lzreplay_json

GOLDEN = ROOT / "tests" / "golden" / "capsule"
IDENTITY, EDITED = ReplayIdentity("before", "sut"), ReplayIdentity("after", "sut")


async def rare_bug(world):
    await asyncio.sleep(1)
    assert world.choose_int_less_than("number", 200) != 7


async def reworked(world):
    world.record("added", world.uuid4())
    await asyncio.gather(asyncio.sleep(2), asyncio.sleep(3))
    assert world.choose_int_less_than("number", 300) != 7


async def mended(world):
    world.choose_int_less_than("number", 200)


async def broken_otherwise(world):
    1 / (world.choose_int_less_than("number", 200) - 7)


def capsule_of(scenario):
    [found] = search_seeds(scenario, 2000, fail_fast=True).failures
    return ReplayCapsule(IDENTITY, found.report)


@pytest.mark.parametrize(
    ("edited", "verdict", "fitted"),
    [
        (rare_bug, "still_there", 2),
        (reworked, "still_there", 2),
        (mended, "gone", 1),
        (broken_otherwise, "other_failure", 1),
    ],
)
def test_the_tape_is_followed_as_far_as_it_fits(edited, verdict, fitted):
    retrial = follow_capsule(edited, capsule_of(rare_bug), EDITED)
    assert (retrial.verdict, retrial.fitted, retrial.changed) == (verdict, fitted, ["build"])


def test_a_fault_that_has_been_turned_off_does_not_strike_from_the_tape():
    def scenario(world):
        assert not world.buggify("rare")

    assert (
        follow_capsule(SimCase(scenario, faults=Faults(buggify=0)), capsule_of(scenario), EDITED).verdict
        == "gone"
    )


def test_a_capsule_of_fault_model_1_still_leads_to_its_failure():
    capsule = ReplayCapsule.decode((GOLDEN / "v1.json").read_bytes())
    retrial = follow_capsule(
        runpy.run_path(str(GOLDEN / "golden_scenario.py"))["case"], capsule, capsule.identity
    )
    assert "fault_model_version" in retrial.changed and retrial.verdict == "still_there"
    assert [event.name for event in retrial.report.injected_faults] == [
        event.name for event in capsule.report.injected_faults
    ]


BUGGY = """
def scenario(world):
    number = world.choose_int_less_than("number", 50)
    assert number != 7

def unreached(world):
    world.sometimes("a large number", world.choose_int_less_than("number", 50) > 50)
"""


def test_sim_run_tries_its_capsules_first_and_says_what_became_of_them(tmp_path):
    def run(*options):
        return lzreplay("sim", "run", "cases:scenario", "--jobs", 1, *options, cwd=tmp_path)

    (tmp_path / "cases.py").write_text(BUGGY)
    assert run("--fail-fast").returncode == 1
    [capsule] = (tmp_path / "capsules").iterdir()
    capsule = capsule.rename(capsule.with_name("renamed.json"))
    (capsule.parent / "notes.json").write_text("not ours")

    (tmp_path / "cases.py").write_text("# moved\n" + BUGGY)
    done = run("--seeds", 2)
    assert done.returncode == 1 and done.stdout.startswith(
        "divergent: 1 distinct failure, in 1 saved capsule"
    )
    assert (
        "renamed.json: the failure is still there (followed 1 of 1 decision; changed: build)" in done.stdout
    )
    [command] = re.findall(r"replay: lzreplay (.*)", done.stdout)

    (tmp_path / "cases.py").write_text(BUGGY.replace("!= 7", ">= 0"))
    done = run("--seeds", 2)
    assert done.returncode == 0 and "renamed.json: the failure is gone" in done.stdout
    assert done.stdout.partition("\n")[0].endswith("but every seed ran a single schedule")
    done = lzreplay(*shlex.split(command), cwd=tmp_path, env={"PYTHONHASHSEED": "5"})
    assert done.returncode == 0 and done.stdout.startswith("ok: the failure is gone")

    capsule.write_text(capsule.read_text().replace('"selected": 7', '"selected": 8'))
    done = run()
    assert done.returncode == 2 and "renamed.json is malformed" in done.stderr


def test_sim_run_fails_for_a_condition_that_never_held(tmp_path):
    (tmp_path / "cases.py").write_text(BUGGY)
    code, report = lzreplay_json("sim", "run", "cases:unreached", "--seeds", 5, "--jobs", 1, cwd=tmp_path)
    [finding] = report["findings"]
    assert (code, finding["kind"], finding["label"], report["schedules"]) == (
        1,
        "never_held",
        "a large number",
        1,
    )


TESTS = """
from lzreplay.sim import sim_test

@sim_test(seeds=2)
def test_rare(world):
    number = world.choose_int_less_than("number", 50)
    assert number != 7
"""


def test_a_nightly_failure_stays_a_regression_test_until_it_is_mended(pytester, monkeypatch):
    def run(*options):
        return pytester.runpytest_inprocess("-p", "no:cacheprovider", *options)

    monkeypatch.setattr("sys.dont_write_bytecode", True)
    pytester.makepyfile(test_it=TESTS)
    run().assert_outcomes(passed=1)
    run("--lzreplay-seeds", "300").stdout.fnmatch_lines(["* of 300 seeds failed*"])
    run().stdout.fnmatch_lines(["*: the failure is still there*", "*1 failed*"])
    pytester.makepyfile(test_it=TESTS.replace("!= 7", ">= 0"))
    run().stdout.fnmatch_lines(["lzreplay: *: the failure is gone*", "*1 passed*"])

    [capsule] = (pytester.path / "capsules").iterdir()
    monkeypatch.setenv("LZREPLAY_CAPSULE", str(capsule))
    monkeypatch.setenv("LZREPLAY_ALLOW_CHANGED", "build")
    run().stdout.fnmatch_lines(["lzreplay: *: the failure is gone*", "*1 passed*"])
    assert run("--lzreplay-seeds", "0").ret == pytest.ExitCode.USAGE_ERROR
