import re
import shlex

import pytest

TESTS = """
import pytest
from lzreplay import ReplayLog, fold

LOG = ReplayLog.from_records([("add", 1), ("add", 2)])
SUM = fold(0, lambda total, event: total + event.payload)

def test_one(replay):
    replay.verify(SUM, LOG)
    replay.verify(SUM, ReplayLog(LOG[:1]))

@pytest.mark.parametrize("case", ["../a b", "../A b"])
def test_many(replay, case):
    replay.verify(SUM, ReplayLog.from_records([(case, 1)]))
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    pytester.makepyfile(test_sum=TESTS)
    return pytester.runpytest_subprocess


def fingerprints(pytester):
    return {path.name: path.read_bytes() for path in (pytester.path / "fingerprints" / "test_sum").glob("*")}


def last_suggestion(result):
    return shlex.split(re.findall(r"^(?:E)? +pytest (.*)$", result.stdout.str(), re.MULTILINE)[2])


def test_a_missing_fingerprint_fails_and_its_command_records_it(run, pytester):
    missing = run()
    missing.assert_outcomes(failed=3)
    assert not fingerprints(pytester)
    run(*last_suggestion(missing)).assert_outcomes(passed=1)
    run().assert_outcomes(passed=1, failed=2)


@pytest.mark.parametrize("xdist", [(), ("-n", "2")])
def test_only_a_tests_own_id_replaces_its_fingerprint(run, pytester, xdist):
    recording = run("--lzreplay-record", *xdist)
    recording.assert_outcomes(passed=3)
    assert recording.stdout.str().count("lzreplay: recorded fingerprints") == 4
    before = fingerprints(pytester)
    pytester.makepyfile(test_sum=TESTS.replace("total + event", "total - event"))

    diverged = run("--lzreplay-record", *xdist)
    diverged.assert_outcomes(failed=3)
    diverged.stdout.fnmatch_lines(["*state differs after add (seq 0)*"])
    assert fingerprints(pytester) == before

    run(*last_suggestion(run())[1:], *xdist).assert_outcomes(passed=1, failed=2)
    assert sum(data != before[name] for name, data in fingerprints(pytester).items()) == 1


def test_an_id_that_names_no_one_test_is_an_error(run):
    result = run("--lzreplay-record", "--lzreplay-replace=test_sum.py")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["*nothing was replaced for test_sum.py*"])


def test_an_unrepeatable_subject_is_neither_recorded_nor_proved(run, pytester):
    unstable = TESTS.replace("total + event.payload", "__import__('random').random()")
    pytester.makepyfile(test_sum=unstable + "\ndef test_proof(replay):\n    replay.prove(SUM, LOG)\n")
    result = run("--lzreplay-record")
    result.assert_outcomes(failed=4)
    result.stdout.fnmatch_lines(["*cause random*test_sum.py:5*"])
    assert not fingerprints(pytester)


def test_unrelated_runs_do_not_import_the_library(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_nothing_heavy():
            heavy = {"lzreplay._encoding", "blake3", "msgpack", "msgspec", "click", "eventsourcing"}
            assert "lzreplay.pytest_plugin" in sys.modules
            assert not heavy & sys.modules.keys()
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
