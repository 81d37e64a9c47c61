import shutil

import pytest

from tests.oracle.support import CRASHING, GATED, WITHDRAWN, add_ascent, write_tower


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "lzreplay.pytest_plugin")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    pytester.makeini("[pytest]\nlzreplay_corpus = tower:Tower my corpus\ntestpaths = tests")
    pytester.makepyfile(**{"tests/test_other": "def test_other(): pass"})
    write_tower(pytester.path)
    add_ascent(pytester.path / "my corpus")
    add_ascent(pytester.path / "my corpus" / "build", "poor", campaign_version="2.0")
    return pytester


@pytest.mark.parametrize(
    ("arguments", "passed"),
    [
        ([], 3),
        (["."], 3),
        (["my corpus"], 2),
        (["my corpus/ascent.fixture.json::ascent"], 1),
        (["tests"], 1),
        (["-k", "poor"], 1),
        (["-m", "not corpus"], 1),
        (["--ignore", "my corpus"], 1),
        (["-p", "xdist.plugin", "-n", "1"], 3),
    ],
)
def test_each_fixture_is_one_test_wherever_pytest_would_look(project, arguments, passed):
    project.runpytest_subprocess(*arguments).assert_outcomes(passed=passed)


def test_a_divergence_fails_and_an_unrunnable_fixture_is_skipped(project):
    write_tower(project.path, GATED, ('"2.0"', '"3.0"'))
    result = project.runpytest_subprocess("-rs")
    result.assert_outcomes(passed=1, failed=1, skipped=1)
    result.stdout.fnmatch_lines(
        [
            "submission 4, `climb`: was accepted, now rejected (`requirement_unmet`)",
            "*lzreplay corpus accept tower:Tower 'my corpus/ascent.fixture.json'",
            "SKIPPED*poor: campaign_version_missing*",
        ]
    )


@pytest.mark.parametrize(
    ("spoil", "outcomes", "words"),
    [
        (lambda root: write_tower(root, WITHDRAWN), {"passed": 1, "skipped": 2, "failed": 1}, "nothing ran"),
        (lambda root: shutil.rmtree(root / "my corpus"), {"passed": 1, "failed": 1}, "no corpus folder"),
        (
            lambda root: [p.unlink() for p in root.rglob("*.json")],
            {"passed": 1, "failed": 1},
            "corpus is empty",
        ),
        (
            lambda root: (root / "my corpus/ascent.fixture.json").unlink(),
            {"passed": 2, "failed": 1},
            "orphan",
        ),
        (
            lambda root: (root / "my corpus/ascent.outcome.json").unlink(),
            {"passed": 2, "failed": 1},
            "missing",
        ),
        (lambda root: (root / "tower.py").unlink(), {"passed": 1, "failed": 2}, "cannot import tower"),
        (lambda root: write_tower(root, CRASHING), {"passed": 1, "failed": 2}, 'state["storey"] += 1'),
    ],
)
def test_a_corpus_that_cannot_be_checked_fails(project, spoil, outcomes, words):
    spoil(project.path)
    result = project.runpytest_subprocess()
    result.assert_outcomes(**outcomes)
    assert words in result.stdout.str()


def test_a_corpus_that_is_not_in_the_setting_is_pointed_out(project):
    notice = "the corpus in my corpus was not run"
    assert notice not in project.runpytest_subprocess(".").stdout.str()
    project.makeini("[pytest]")
    assert notice in project.runpytest_subprocess(".").stdout.str()


def test_without_the_setting_the_library_is_not_imported(project):
    project.makeini("[pytest]")
    project.makepyfile(test_light="import sys\ndef test_light(): assert 'lzreplay.oracle' not in sys.modules")
    project.runpytest_subprocess().assert_outcomes(passed=2)
