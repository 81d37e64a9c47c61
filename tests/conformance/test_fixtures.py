import copy
import json

import pytest

from lzreplay import ReplayFormatError
from lzreplay._conformance import run_fixtures
from tests.support import ROOT, lzreplay_json

OURS = ROOT / "conformance" / "replay"


def altered(value):
    if isinstance(value, bool):
        return not value
    return value + {int: 1, str: "?", list: [99]}[type(value)]


def failed_steps(fixture, folder):
    (folder / "fixture.json").write_text(json.dumps(fixture))
    return [result.step for result in run_fixtures([folder]) if result.failure]


def assert_each_expectation_counts(fixtures, folder):
    for file in sorted(fixtures.glob("*.json")):
        fixture = json.loads(file.read_text(encoding="utf-8"))
        for index, step in enumerate(fixture["steps"]):
            for key in {*step["expected"], *step.keys() & {"returns"}} - {"property"}:
                wrong = copy.deepcopy(fixture) | {"steps": copy.deepcopy(fixture["steps"][: index + 1])}
                holder = wrong["steps"][index] if key == "returns" else wrong["steps"][index]["expected"]
                holder[key] = altered(holder[key])
                assert failed_steps(wrong, folder) == [index], (file.name, key)


def test_our_fixtures_pass_and_fail_when_any_expectation_is_altered(tmp_path):
    code, report = lzreplay_json("conformance", OURS, cwd=ROOT)
    assert (code, report["steps"], report["passed"]) == (0, 35, 35)
    assert_each_expectation_counts(OURS, tmp_path)


@pytest.mark.third_party
def test_the_published_fixtures_do_too(third_party, tmp_path):
    code, report = lzreplay_json("conformance", third_party / "lazily-spec", cwd=ROOT)
    assert (code, report["steps"], report["passed"]) == (0, 26, 26)
    assert_each_expectation_counts(third_party / "lazily-spec", tmp_path)


@pytest.mark.parametrize(
    "step",
    [
        {"op": {"type": "rewind", "log": "till"}, "expected": {"outcome": "ok"}},
        {"op": {"type": "prove", "log": "till", "twice": True}, "expected": {"outcome": "ok"}},
        {"op": {"type": "prove", "log": "other"}, "expected": {"outcome": "ok"}},
        {"op": {"type": "prove", "log": "till"}, "expected": {"outcome": "ok", "speed": 1}},
        {"op": {"type": "prove", "log": "till"}, "expected": {"divergences": False}},
        {"op": {"type": "prove", "log": "till"}, "expected": {"property": "nothing_is_asked"}},
    ],
)
def test_nothing_is_skipped(step, tmp_path):
    fixture = json.loads((OURS / "fingerprint_log_binding.json").read_text()) | {"steps": [step]}
    assert failed_steps(fixture, tmp_path) == [0]


@pytest.mark.parametrize("edit", [{"steps": []}, {"model": "Other"}, {"config": {}}, {"skip": True}])
def test_a_malformed_fixture_is_named(edit, tmp_path):
    with pytest.raises(ReplayFormatError, match=r"fixture\.json"):
        failed_steps(json.loads((OURS / "divergence_localization.json").read_text()) | edit, tmp_path)


def test_exit_codes(tmp_path):
    assert lzreplay_json("conformance", tmp_path, cwd=ROOT)[0] == 2
    text = (OURS / "divergence_localization.json").read_text()
    (tmp_path / "wrong.json").write_text(text.replace('"final_sum": 8', '"final_sum": 9'))
    assert lzreplay_json("conformance", tmp_path, cwd=ROOT)[0] == 1
