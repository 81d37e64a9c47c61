import json
import uuid

from lzreplay import ReplayHarness
from tests.temporal.histories import HISTORIES, ODD, ORDER, events_of
from tests.temporal.test_scrubbing import Reversed


def test_a_sample_has_each_ending_and_patch_and_few_of_the_copies(edited, tmp_path, monkeypatch):
    monkeypatch.setattr("lzreplay._sampling.survey._MOST_DRAWN", 1)
    (source := tmp_path / "all").mkdir()
    for path in HISTORIES.glob("order-*.json"):
        (source / path.name).write_text(path.read_text())
    run_id = events_of(ORDER)[0]["workflowExecutionStartedEventAttributes"]["originalExecutionRunId"]
    for number in range(3):
        (source / f"{number}.json").write_text(ORDER.read_text().replace(run_id, str(uuid.UUID(int=number))))
    harness = ReplayHarness(edited("workflows").WORKFLOWS)
    report = harness.sample(source, tmp_path / "sample")
    names = [path.name.partition("_")[0] for path in (tmp_path / "sample").iterdir()]
    assert len(set(names)) == 5 <= report.streams == len(names) <= 6
    assert "identity" not in json.dumps([events_of(path) for path in (tmp_path / "sample").iterdir()])
    features = report.details["features"]
    assert all(features[kind]["in_sample"] == features[kind]["in_source"] > 0 for kind in ("branch", "mark"))


def test_the_code_of_the_sources_codec_is_not_missed_under_another_key(edited, tmp_path):
    workflows, codec = edited("workflows").WORKFLOWS, edited("codec").NonceCodec
    harness = ReplayHarness(workflows, codec=codec, encrypt_with=Reversed, scrub=lambda payload: payload)
    for summary in ("wrote ", "nothing was added"):
        report = harness.sample(ODD / "order-codec.json", tmp_path / "sample")
        assert report.summary.startswith(summary)
        assert not report.notes.keys() & {"reach_lost", "values_lost", "not_covered"}
