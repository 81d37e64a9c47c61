import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lzreplay._base.json_documents import MAX_DOCUMENT_BYTES
from lzreplay.errors import ReplayFormatError, ReplayUsageError
from lzreplay.oracle import Fixture, Outcome, run_corpus, run_fixture
from tests.oracle.support import GATED, add_ascent, contents, edit_json, tower
from tests.support import ROOT

GOLDEN = ROOT / "tests" / "golden" / "corpus"
FIXTURE = (GOLDEN / "ascent.fixture.json").read_bytes()
OUTCOME = (GOLDEN / "ascent.outcome.json").read_bytes()
ENGINE, GATED_ENGINE = tower(), tower(GATED)


def problem(corpus):
    result = run_corpus(ENGINE, corpus)
    assert result.outcome == "error"
    (unchecked,) = result.of_kind("error")
    return str(unchecked.verdict)


def test_the_golden_pair_runs_and_is_what_is_written_today(corpus):
    assert run_corpus(ENGINE, GOLDEN)
    assert contents(corpus) == {"ascent.fixture.json": FIXTURE, "ascent.outcome.json": OUTCOME}


@pytest.mark.third_party
def test_another_engines_corpus_loads_and_saves_as_equal_json(third_party, tmp_path):
    fixtures = sorted((third_party / "game-corpus").glob("*.fixture.json"))
    assert len(fixtures) == 23
    for path in fixtures:
        outcome_path = path.with_name(path.name.replace(".fixture.", ".outcome."))
        fixture, outcome = Fixture.load(path), Outcome.load(outcome_path)
        assert len(fixture.replay_log(outcome)) == outcome.accepted_actions
        for document, original in ((fixture, path), (outcome, outcome_path)):
            document.save(tmp_path / original.name)
            assert json.loads((tmp_path / original.name).read_bytes()) == json.loads(original.read_bytes())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_files_saved_on_windows_give_the_same_verdicts(corpus, encoding):
    for path in corpus.iterdir():
        path.write_bytes(path.read_text().replace("\n", "\r\n").replace("  ", "\t").encode(encoding))
    assert run_corpus(ENGINE, corpus)
    assert run_corpus(GATED_ENGINE, corpus).results[0].verdict.at == 4


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("fixture", lambda d: d.pop("capturedUnder"), "missing required field `capturedUnder`"),
        ("fixture", lambda d: d.update(campaignVersion=1.0), "$.campaignVersion"),
        ("fixture", lambda d: d["config"].update(campaignId=[]), "`config.campaignId`"),
        ("fixture", lambda d: d["submissions"][2].update(actionId=7), "$.submissions[2].actionId"),
        ("fixture", lambda d: d["submissions"][2].update(param={}), "unknown field `param`"),
        ("fixture", lambda d: d["submissions"][3]["params"].update(n=1e999), "$.submissions[3].params.n"),
        ("fixture", lambda d: d.update(formatVersion=2), "unknown field `formatVersion`"),
        ("outcome", lambda d: d.pop("achievements"), "missing required field `achievements`"),
        ("outcome", lambda d: d.update(acceptedActions=True), "$.acceptedActions"),
        ("outcome", lambda d: d["decisions"][0].update(accepted="yes"), "$.decisions[0].accepted"),
        ("outcome", lambda d: d["decisions"][1].pop("reason"), "`reason` must be given"),
        ("outcome", lambda d: d["decisions"][1].update(seq=1), "`seq` must be null"),
        ("outcome", lambda d: d["decisions"][1].update(index=0), "$.decisions[1]"),
        ("outcome", lambda d: d["decisions"].pop(), "`decisions` holds 5, and the fixture has 6"),
        ("outcome", lambda d: d["decisions"][0].update(actionId="dig"), "`decisions[0].actionId` is 'dig'"),
    ],
)
def test_a_malformed_file_is_reported_with_its_name_and_field(corpus, file, change, words):
    edit_json(corpus / f"ascent.{file}.json", change)
    assert f"ascent.{file}.json" in problem(corpus)
    assert words in problem(corpus)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", ":1: not valid JSON"),
        (OUTCOME.replace(b'  "terminal"', b'<<<<<<< HEAD\n  "terminal"'), "not valid JSON"),
        (OUTCOME.replace(b"bell", b"b\xe9ll"), "Save it as UTF-8"),
        (OUTCOME.replace(b'"terminal"', b'"finalStatus"'), "'finalStatus' appears twice"),
        (b"[" * 100_000, "nested deeper"),
    ],
    ids=["empty", "merge conflict", "latin-1", "repeated key", "deep"],
)
def test_unreadable_text_names_the_cause(corpus, data, words):
    (corpus / "ascent.outcome.json").write_bytes(data)
    assert words in problem(corpus)


def test_an_oversized_file_is_refused(corpus):
    os.truncate(corpus / "ascent.outcome.json", MAX_DOCUMENT_BYTES + 1)
    assert "larger than the limit" in problem(corpus)


@pytest.mark.parametrize(("gone", "words"), [("outcome", "is missing"), ("fixture", "is an orphan")])
def test_half_a_pair_is_an_error_and_the_rest_still_runs(corpus, gone, words):
    add_ascent(corpus, "other")
    (corpus / f"ascent.{gone}.json").unlink()
    assert f"ascent.outcome.json {words}" in problem(corpus)
    assert run_corpus(GATED_ENGINE, corpus).outcome == "divergent"


def test_an_empty_or_absent_corpus_is_an_error(tmp_path):
    with pytest.raises(ReplayUsageError, match="the corpus is empty"):
        run_corpus(ENGINE, tmp_path)
    with pytest.raises(ReplayUsageError, match="no corpus folder"):
        run_corpus(ENGINE, tmp_path / "typo")


def test_subfolders_are_found_and_hidden_files_are_not(corpus):
    add_ascent(corpus / "bugs")
    add_ascent(corpus.parent / "elsewhere")
    (corpus / "linked").symlink_to(corpus.parent / "elsewhere")
    (corpus / "loop").symlink_to(corpus)
    (corpus / "._ascent.fixture.json").write_bytes(b"\0\5\26\7")
    names = [each.pair.name for each in run_corpus(ENGINE, corpus).of_kind("match", "error")]
    assert names == ["ascent", "bugs/ascent", "linked/ascent"]


any_text = st.text(st.characters(), max_size=6)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=5,
)


@st.composite
def damaged(draw, original):
    """`original` with a few bytes replaced, or with one member replaced, added or removed."""
    if draw(st.booleans()):
        start = draw(st.integers(0, len(original)))
        return original[:start] + draw(st.binary(max_size=3)) + original[start + draw(st.integers(0, 9)) :]
    containers = [json.loads(original)]
    for container in containers:
        members = container.values() if isinstance(container, dict) else container
        containers += [member for member in members if isinstance(member, dict | list)]
    container = containers[draw(st.integers(0, len(containers) - 1))]
    is_object = isinstance(container, dict)
    key = draw(
        st.sampled_from(list(container)) | any_text if is_object else st.integers(0, len(container) - 1)
    )
    container[key] = draw(json_values)
    if draw(st.booleans()):
        del container[key]
    return json.dumps(containers[0]).encode()


@settings(max_examples=400)
@given(damaged(OUTCOME))
def test_a_damaged_outcome_never_matches_unless_it_says_the_same(data):
    try:
        verdict = run_fixture(ENGINE, Fixture.from_bytes(FIXTURE, "f"), Outcome.from_bytes(data, "o"))
    except ReplayFormatError:
        return
    assert (verdict.kind == "match") == (json.loads(data) == json.loads(OUTCOME))


@settings(max_examples=400)
@given(damaged(FIXTURE))
def test_a_damaged_fixture_is_refused_or_read_faithfully(data):
    try:
        fixture = Fixture.from_bytes(data, "f")
    except ReplayFormatError:
        return
    written = json.loads(data)
    assert fixture.config == written.get("config", {})
    assert [(each.action_id, each.params) for each in fixture.submissions] == [
        (each["actionId"], each.get("params")) for each in written["submissions"]
    ]
    assert Fixture.from_bytes(fixture.to_bytes(), "f") == fixture
