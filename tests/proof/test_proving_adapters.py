import shutil

import pytest

from tests.shop import APP, MUTANTS, copy_shop, fill_store, stream_of
from tests.support import CASES, lzreplay_json

LINES = {
    "clock": "datetime.now(UTC)",
    "clock_coarse": "date.today()",
    "random": "random.randint",
    "env_var": "SHOP_VAT",
    "set_order": "list(self.tags)",
    "class_default": "self.lines.append",
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return fill_store(copy_shop(tmp_path_factory.mktemp("store")), orders=2)


def line_at(folder, location):
    file, _, number = location.rpartition(":")
    return (folder / file).read_text().splitlines()[int(number) - 1]


@pytest.mark.parametrize("name", [name for name, mutant in MUTANTS.items() if "prove" in mutant])
def test_prove_alone_catches_the_shops_mutant(name, store, tmp_path):
    code, report = lzreplay_json("prove", APP, store, cwd=copy_shop(tmp_path, name))
    first = next(finding for finding in report["findings"] if finding["stream"] == stream_of("Order SO-0"))
    assert (code, report["errors"]) == (1, [])
    assert first.items() >= MUTANTS[name]["prove"].items()
    if name in LINES:
        assert LINES[name] in line_at(tmp_path, first["location"])
    places = [(one["stream"], one["kind"], one["label"]) for one in report["findings"]]
    assert len(places) == len(set(places))


def test_the_shop_passes_with_every_harmless_edit(store, tmp_path):
    harmless = [name for name, mutant in MUTANTS.items() if mutant["kind"] == "harmless"]
    copy_shop(tmp_path, *sorted(harmless, key=lambda name: name == "moved_module"))
    code, report = lzreplay_json("prove", APP, store, cwd=tmp_path)
    assert (code, report["streams"], list(report["notes"])) == (
        0,
        3,
        ["fields_that_old_events_lack", "not_varied"],
    )
    assert [item.partition(" (")[0] for item in report["notes"]["not_varied"]] == [
        "orders of sets beyond those of 9 hash seeds"
    ]


def test_a_workflow_that_iterates_a_set_is_blamed_on_the_hash_seed(project):
    shutil.copy(CASES / "temporal" / "workflows.py", project.folder)
    project.edit("workflows.py", "sorted(self.recipients)", "self.recipients")
    code, report = project.run(
        "prove", "workflows:Broadcast", CASES / "temporal" / "histories" / "broadcast.json"
    )
    (finding,) = report["findings"]
    assert (code, finding["kind"], finding["cause"]) == (1, "command", "hash_seed")
    assert "in self.recipients" in line_at(project.folder, finding["location"])
