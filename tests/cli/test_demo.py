import re
from dataclasses import replace

import pytest

from lzreplay import ReplayProofError
from lzreplay import _demo as demo
from tests.manual.pages import Page, shows
from tests.support import lzreplay_json


def test_the_demo_prints_what_the_manual_shows_and_leaves_nothing(tmp_path):
    surroundings = {
        "PERSISTENCE_MODULE": "eventsourcing.postgres",
        "GIT_DIR": str(tmp_path / "repository"),
        "GITHUB_ACTIONS": "true",
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }
    code, report = lzreplay_json("demo", cwd=tmp_path, env=surroundings)
    assert code == 0, report
    assert not list(tmp_path.iterdir())

    printed = {scene["command"]: "\n".join(scene["output"]) for scene in report["scenes"]}
    for page in ("README.md", "docs/guides/check-failed.md"):
        _, *examples = re.split(r"^\$ lzreplay ", "".join(Page.at(page).blocks("console")), flags=re.M)
        assert examples
        for example in examples:
            command, _, shown = example.partition("\n")
            assert shows(shown, printed[command]), printed[command]


def test_the_demo_notices_a_change_that_goes_uncaught(monkeypatch):
    init, record, _, edited, *_ = demo.SCENES
    harmless = replace(edited, command="verify bank", edit=("savings", "deposit"))
    monkeypatch.setattr(demo, "SCENES", (init, record, harmless))
    assert [right for _, _, right in demo.play()] == [True, True, False]


def test_the_demo_says_that_it_needs_git(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ReplayProofError, match="the demo needs git"):
        demo.play()
