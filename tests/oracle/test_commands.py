import json
import shlex
import shutil
import sys

import pytest

from tests.oracle.support import (
    CRASHING,
    GATED,
    NEXT_RELEASE,
    WITHDRAWN,
    add_ascent,
    contents,
    edit_json,
    write_tower,
)
from tests.support import git, lzreplay, lzreplay_json

RUN = ("corpus", "run", "tower:Tower", "corpus")
SENTENCE = "submission 4, `climb`: was accepted, now rejected (`requirement_unmet`)"


def test_the_report_groups_like_changes_and_prints_a_command_that_works(corpus, tmp_path):
    add_ascent(corpus, "a long way up")
    write_tower(tmp_path, GATED, NEXT_RELEASE)
    done = lzreplay(*RUN, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stdout.count(SENTENCE) == 1
    assert "the same changes in 1 more fixture: ascent" in done.stdout
    assert "captured under engine 0.1.0, run under 0.2.0" in done.stdout

    accepted = lzreplay(*shlex.split(done.stdout.splitlines()[-1])[1:], cwd=tmp_path)
    assert accepted.returncode == 0
    assert SENTENCE in accepted.stdout
    assert '+      "reason": "requirement_unmet"' in accepted.stdout
    assert "2 fixtures, 1 diverged, 1 matched" in lzreplay(*RUN, cwd=tmp_path).stdout


def test_json_has_every_verdict_and_a_divergence_wins_over_an_error(corpus, tmp_path):
    add_ascent(corpus, "old", campaign_version="2.0")
    (corpus / "stray.outcome.json").write_text("{}")
    write_tower(tmp_path, GATED, ('"2.0"', '"3.0"'), ("import json", "import json; print('noise')"))
    code, report = lzreplay_json(*RUN, cwd=tmp_path)
    assert (code, report["outcome"], report["streams"], report["events"]) == (1, "divergent", 1, 6)
    assert [(each["name"], each["kind"], each["at"], each["reason"]) for each in report["verdicts"]] == [
        ("ascent", "diverged", 4, None),
        ("old", "unrunnable", None, "campaign_version_missing"),
        ("stray", "error", None, None),
    ]
    diverged = report["verdicts"][0]
    assert diverged["expected"] == json.loads((corpus / "ascent.outcome.json").read_text())
    assert diverged["actual"]["acceptedActions"] == 2
    assert (report["findings"][0]["seq"], report["findings"][0]["event"]) == (4, "climb")
    assert [each["stream"] for each in report["errors"]] == ["stray"]


@pytest.mark.parametrize(
    ("edits", "code", "words"),
    [
        ([], 0, "ok: 1 fixture, 1 matched"),
        ([('"bell_rung"', '"fell"')], 1, "every decision agrees, but `terminal` was"),
        ([CRASHING], 1, "raised KeyError: 'storey' (tower.py:"),
        ([WITHDRAWN], 125, "nothing ran"),
        ([("class Tower:", "class Tower")], 125, "cannot import tower"),
        ([('version = "0.1.0"', "pass")], 125, "the engine needs a `version`"),
    ],
)
def test_exit_codes_suit_git_bisect(corpus, tmp_path, edits, code, words):
    write_tower(tmp_path, *edits)
    done = lzreplay(*RUN, "--bisect", cwd=tmp_path)
    assert done.returncode == code
    assert words in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [["corpus"], ["corpus/*.fixture.json"], ["corpus/ascent", "corpus/other"], ["corpus/ascent", "--all"]],
)
def test_nothing_accepts_many(corpus, tmp_path, arguments):
    add_ascent(corpus, "other")
    write_tower(tmp_path, GATED)
    before = contents(corpus)
    assert lzreplay("corpus", "accept", "tower:Tower", *arguments, cwd=tmp_path).returncode == 2
    assert contents(corpus) == before


def test_accepting_a_crash_blames_the_code(corpus, tmp_path):
    write_tower(tmp_path, CRASHING)
    code, report = lzreplay_json("corpus", "accept", "tower:Tower", "corpus/ascent", cwd=tmp_path)
    assert code == 1
    assert "submission 4" in report["errors"][0]["message"]


def test_add_takes_a_list_or_a_whole_fixture(corpus, tmp_path):
    fixture = json.loads((corpus / "ascent.fixture.json").read_text())
    (tmp_path / "list.json").write_text(json.dumps(fixture["submissions"]), encoding="utf-16")
    options = ["--config", json.dumps(fixture["config"]), "--campaign-version", "1.0"]
    for folder, arguments in (("listed", ["list.json", *options]), ("whole", ["corpus/ascent.fixture.json"])):
        done = lzreplay("corpus", "add", "tower:Tower", folder, "ascent", *arguments, cwd=tmp_path)
        assert "submission 2, `ring`: rejected (`out_of_reach`)" in done.stdout
        assert contents(tmp_path / folder) == contents(corpus)


def test_users_text_cannot_forge_a_line_or_leak_a_password(corpus, tmp_path):
    forged = "x\n\x1b[2Jok https://ada:hunter2@db.invalid/"
    edit_json(corpus / "ascent.outcome.json", lambda outcome: outcome["decisions"][1].update(reason=forged))
    report = lzreplay(*RUN, cwd=tmp_path).stdout
    assert "x\\n\\x1b[2Jok https://ada:***@" in report


def test_an_earlier_tags_corpus_sees_a_change_that_was_accepted_since(corpus, tmp_path):
    git("init", cwd=tmp_path)
    (corpus / "stray.outcome.json").write_text("{}")
    git("add", ".", cwd=tmp_path)
    git("commit", "-m", "Release", cwd=tmp_path)
    git("tag", "v1", cwd=tmp_path)
    (corpus / "stray.outcome.json").unlink()
    write_tower(tmp_path, GATED)
    lzreplay("corpus", "accept", "tower:Tower", "corpus/ascent", cwd=tmp_path)
    assert lzreplay(*RUN, cwd=tmp_path).returncode == 0

    shutil.rmtree(corpus)
    done = lzreplay(*RUN, "--corpus-from", "v1", cwd=tmp_path)
    assert done.returncode == 1
    assert SENTENCE in done.stdout
    assert " v1:corpus/stray.outcome.json is an orphan" in done.stdout
    assert "corpus accept" not in done.stdout
    assert not corpus.exists()
    assert lzreplay(*RUN, "--corpus-from", "v0", "--bisect", cwd=tmp_path).returncode == 125


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")
def test_a_hang_is_a_divergence_at_its_submission(corpus, tmp_path):
    write_tower(tmp_path, ('state["floor"] += 1', "while True: pass"))
    code, report = lzreplay_json(*RUN, "--timeout", 0.5, cwd=tmp_path)
    [verdict] = report["verdicts"]
    assert (code, verdict["kind"], verdict["at"]) == (1, "diverged", 4)
    assert "was accepted, now hung (tower.py:" in verdict["message"]


def test_a_pair_whose_suffixes_are_in_another_case_is_not_passed_over(corpus, tmp_path):
    write_tower(tmp_path)
    for part in ("fixture", "outcome"):
        shutil.copy(corpus / f"ascent.{part}.json", corpus / f"other.{part}.JSON")
    done = lzreplay(*RUN, cwd=tmp_path)
    assert done.returncode == 2 and "lower case" in done.stderr


def test_a_configured_corpus_is_run_and_accepted_by_its_name(corpus, tmp_path):
    (tmp_path / "lzreplay.toml").write_text('[checks.rules]\nengine = "tower:Tower"\ncorpus = "corpus"')
    write_tower(tmp_path, GATED)
    assert SENTENCE in lzreplay("corpus", "run", "rules", cwd=corpus).stdout
    assert lzreplay("corpus", "accept", "rules", "ascent", cwd=corpus).stdout.startswith("recorded a new")
