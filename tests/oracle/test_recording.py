import signal
import subprocess
import sys
from contextlib import suppress
from decimal import Decimal

import pytest

from lzreplay.errors import ReplayUsageError
from lzreplay.oracle import (
    Fixture,
    IdSource,
    Recorder,
    Rejected,
    ReplayCaptureError,
    accept_fixture,
    add_fixture,
    run_corpus,
)
from tests.oracle.support import (
    ASCENT,
    CONFIG,
    CRASHING,
    GATED,
    NEXT_RELEASE,
    WITHDRAWN,
    add_ascent,
    contents,
    edit_json,
    tower,
    write_tower,
)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and file size limits")


def test_accept_changes_one_pair_and_its_engine_version(corpus):
    add_ascent(corpus, "other")
    before, engine = contents(corpus), tower(GATED, NEXT_RELEASE)
    accept_fixture(engine, corpus / "ascent.fixture.json")
    after = contents(corpus)
    assert {name for name in after if after[name] != before[name]} == {
        "ascent.fixture.json",
        "ascent.outcome.json",
    }
    assert after["ascent.fixture.json"] == before["ascent.fixture.json"].replace(b"0.1.0", b"0.2.0")
    assert [each.verdict.kind for each in run_corpus(engine, corpus).results] == ["match", "diverged"]


def test_accept_leaves_the_layout_of_files_that_are_right(corpus):
    for path in corpus.iterdir():
        edit_json(path, lambda document: None)
    before = contents(corpus)
    accept_fixture(tower(), corpus / "ascent")
    assert contents(corpus) == before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda corpus: (corpus / "ascent.outcome.json").unlink(),
        lambda corpus: (corpus / "ascent.outcome.json").write_text("<<<<<<< HEAD"),
        lambda corpus: edit_json(
            corpus / "ascent.fixture.json", lambda d: d["submissions"].append({"actionId": "x"})
        ),
        lambda corpus: edit_json(
            corpus / "ascent.outcome.json", lambda d: d["decisions"][0].update(actionId="x")
        ),
    ],
)
def test_accept_mends_a_missing_broken_or_stale_outcome(corpus, spoil):
    spoil(corpus)
    assert not run_corpus(tower(), corpus)
    accept_fixture(tower(), corpus / "ascent.outcome.json")
    assert run_corpus(tower(), corpus)


@pytest.mark.parametrize(
    ("edit", "error", "words"),
    [
        (CRASHING, ReplayCaptureError, "submission 4, `climb`: raised KeyError"),
        (
            ('"bell_rung"', "str(random.random())"),
            ReplayCaptureError,
            "two runs of the same fixture disagree",
        ),
        (WITHDRAWN, ReplayUsageError, "campaign_withdrawn"),
    ],
)
def test_accept_refuses_what_is_no_baseline(corpus, edit, error, words):
    before = contents(corpus)
    with pytest.raises(error, match=words):
        accept_fixture(tower(edit, NEXT_RELEASE), corpus / "ascent.fixture.json")
    assert contents(corpus) == before


@pytest.mark.parametrize(
    "name", ["../out", "/out", "a/b", "a\\b", "C:out", "..", "", ".hidden", "NUL", "a\n", "x" * 300]
)
def test_a_new_name_is_never_a_path(tmp_path, name):
    with pytest.raises(ReplayUsageError, match="cannot name a fixture"):
        add_ascent(tmp_path / "corpus", name)
    assert not list(tmp_path.iterdir())


def test_the_name_inside_a_fixture_is_never_a_path(corpus):
    edit_json(corpus / "ascent.fixture.json", lambda fixture: fixture.update(name="../out"))
    before = set(corpus.parent.rglob("*"))
    accept_fixture(tower(GATED, NEXT_RELEASE), corpus / "ascent.fixture.json")
    assert set(corpus.parent.rglob("*")) == before
    assert run_corpus(tower(GATED), corpus)


@pytest.mark.parametrize("kept", ["fixture", "outcome"])
def test_add_replaces_nothing(corpus, kept):
    next(path for path in corpus.iterdir() if kept not in path.name).unlink()
    before = contents(corpus)
    with pytest.raises(ReplayUsageError, match="already exists"):
        add_ascent(corpus)
    assert contents(corpus) == before


def test_a_password_in_the_config_is_not_stored(tmp_path):
    config = CONFIG | {"database": "postgresql://ada:hunter2@db.invalid/game"}
    with pytest.raises(ReplayUsageError, match="password") as refused:
        add_fixture(tower(), tmp_path, "leak", ASCENT, config=config, campaign_version="1.0")
    assert "hunter2" not in str(refused.value)
    assert not list(tmp_path.iterdir())
    config = CONFIG | {"profile": "https://game.invalid:8443/@ada"}
    assert add_fixture(tower(), tmp_path, "fine", ASCENT, config=config, campaign_version="1.0").decisions


def accept_in_a_process(corpus, preparation):
    write_tower(corpus.parent, GATED, NEXT_RELEASE)
    script = f"{preparation}\nfrom lzreplay._cli.main import main\nmain()"
    command = [sys.executable, "-B", "-c", script, "corpus", "accept", "tower:Tower", "corpus/ascent"]
    return subprocess.run(command, cwd=corpus.parent, capture_output=True, text=True)


@posix_only
@pytest.mark.parametrize(("call", "survives"), [("fsync", 0), ("fsync", 1), ("replace", 0), ("replace", 1)])
def test_a_killed_accept_leaves_the_earlier_outcome_whole(corpus, call, survives):
    before = contents(corpus)
    preparation = (
        f"import os, signal; calls = [os.{call}] * {survives}\n"
        f"os.{call} = lambda *a: calls.pop()(*a) if calls else os.kill(os.getpid(), signal.SIGKILL)"
    )
    assert accept_in_a_process(corpus, preparation).returncode == -signal.SIGKILL
    assert contents(corpus)["ascent.outcome.json"] == before["ascent.outcome.json"]
    assert run_corpus(tower(), corpus)
    assert accept_in_a_process(corpus, "").returncode == 0
    assert run_corpus(tower(GATED), corpus)


@posix_only
@pytest.mark.parametrize("room_bytes", [10, 600])
def test_a_full_disk_changes_neither_file(corpus, room_bytes):
    before = contents(corpus)
    assert len(before["ascent.fixture.json"]) < 600 < len(before["ascent.outcome.json"])
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room_bytes}, {room_bytes}))"
    done = accept_in_a_process(corpus, limit)
    assert done.returncode == 2
    assert "cannot write corpus/ascent.outcome.json" in done.stderr
    assert contents(corpus) == before


def record_ascent(engine, **options):
    recorder = Recorder(engine, CONFIG, campaign_version="1.0", **options)
    for submission in ASCENT:
        with suppress(Rejected):
            recorder.submit(submission.action_id, submission.params)
    return recorder


def test_a_recorder_saves_what_add_would(corpus, tmp_path):
    own_run = tower()().start(CONFIG, "1.0", IdSource())
    for folder, run in (("started", None), ("wrapped", own_run)):
        record_ascent(tower(), run=run).save(tmp_path / folder, "ascent")
        assert contents(tmp_path / folder) == contents(corpus)
    assert own_run.status() == "ended"


def test_a_recorder_passes_rejections_on_and_refuses_what_json_would_change():
    recorder = Recorder(tower(), CONFIG, campaign_version="1.0")
    with pytest.raises(Rejected, match="requirement_unmet"):
        recorder.submit("climb")
    for value in (Decimal("1.5"), ("a",), {1: "a"}, object(), float("nan")):
        with pytest.raises(ReplayUsageError, match="the params of `buy` must be JSON data"):
            recorder.submit("buy", {"item": value})
    assert len(recorder.fixture("name").submissions) == 1


def test_a_test_can_save_again_but_never_approves_a_change(corpus):
    before = contents(corpus)
    record_ascent(tower(NEXT_RELEASE)).save(corpus, "ascent")
    with pytest.raises(ReplayUsageError, match="already exists"):
        record_ascent(tower(GATED)).save(corpus, "ascent")
    assert contents(corpus) == before


def test_a_run_changed_behind_the_recorder_is_not_saved(tmp_path):
    run = tower()().start(CONFIG, "1.0", IdSource())
    run.submit("buy", {"item": "rope"})
    with pytest.raises(ReplayCaptureError, match="a replay disagrees with the recorded run: submission 1"):
        record_ascent(tower(), run=run).save(tmp_path, "ascent")


def test_the_inputs_of_a_crash_are_kept_until_it_is_fixed(tmp_path):
    recorder = Recorder(tower(CRASHING), CONFIG, campaign_version="1.0")
    recorder.submit("buy", {"item": "rope"})
    with pytest.raises(KeyError):
        recorder.submit("climb")
    with pytest.raises(ReplayCaptureError):
        recorder.save(tmp_path, "bug")
    recorder.fixture("bug").save(tmp_path / "bug.fixture.json")
    assert len(Fixture.load(tmp_path / "bug.fixture.json").submissions) == 2
    assert accept_fixture(tower(), tmp_path / "bug").outcome.accepted_actions == 2
