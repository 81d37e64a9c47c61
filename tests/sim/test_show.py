import pytest

from lzreplay.oracle import Decision, Fixture, Outcome, Submission
from tests.support import ROOT, lzreplay, lzreplay_json

CAPSULE = ROOT / "tests" / "golden" / "capsule" / "v1.json"


def test_a_capsule_is_described_without_its_code(tmp_path):
    (tmp_path / "renamed").write_text(CAPSULE.read_text(), encoding="utf-16")
    done = lzreplay("show", "renamed", cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("renamed: a capsule of a run that failed")
    for expected in ("golden_scenario:case", "sim.fault.disk.lost_write", "check_failed in check durable"):
        assert expected in done.stdout
    _, report = lzreplay_json("show", CAPSULE, cwd=tmp_path)
    assert (report["seed"], report["identity"]["fault_model_version"]) == (89, 1)
    assert report["faults_fired"]["process.crash"] > 1 and report["failure"]["check"] == "durable"


def test_a_damaged_capsule_is_an_error(tmp_path):
    (tmp_path / "cut.json").write_bytes(CAPSULE.read_bytes()[:900])
    done = lzreplay("show", "cut.json", cwd=tmp_path)
    assert done.returncode == 2 and "cut.json" in done.stderr and "Traceback" not in done.stderr


@pytest.fixture
def pair(tmp_path):
    submissions = (Submission("pay", {"card": "4111"}), Submission("ship\x1b[2J"))
    decisions = (Decision(0, 0, "pay", True), Decision(1, None, "ship\x1b[2J", False, "no_stock"))
    Fixture(name="order", captured_under="1.0", submissions=submissions).save(tmp_path / "order.fixture.json")
    Outcome("open", 1, decisions, ()).save(tmp_path / "order.outcome.json")
    return tmp_path


@pytest.mark.parametrize("name", ["order.fixture.json", "order.outcome.json"])
def test_either_file_of_a_corpus_pair_describes_both(pair, name):
    output = lzreplay("show", name, cwd=pair).stdout
    assert output.startswith("order.fixture.json: a corpus fixture with 2 submissions")
    assert 'pay {"card": "4111"}' in output and "rejected: no_stock" in output and "\x1b" not in output


def test_a_fixture_without_its_outcome_says_so(pair):
    (pair / "order.outcome.json").unlink()
    assert "there is no order.outcome.json" in lzreplay("show", "order.fixture.json", cwd=pair).stdout


@pytest.mark.parametrize("as_json", [[], ["--json"]])
def test_values_are_withheld_on_request(pair, as_json):
    assert "4111" not in lzreplay("show", "order.fixture.json", "--redact", *as_json, cwd=pair).stdout
    output = lzreplay("show", CAPSULE, "--redact", *as_json, cwd=pair).stdout
    assert "durable" in output and "false value" not in output and '"store"' not in output
