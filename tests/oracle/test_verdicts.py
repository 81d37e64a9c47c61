import pytest

from lzreplay.oracle import Fixture, IdSource, Outcome, Submission, add_fixture, run_corpus
from tests.oracle.support import (
    CONFIG,
    CRASHING,
    GATED,
    NEXT_RELEASE,
    WITHDRAWN,
    add_ascent,
    edit_json,
    tower,
)


def verdict(corpus, *edits):
    (result,) = run_corpus(tower(*edits), corpus).results
    return result.verdict


def test_the_outcome_has_a_decision_for_each_submission_and_no_state(corpus):
    assert Outcome.load(corpus / "ascent.outcome.json").to_wire() == {
        "finalStatus": "ended",
        "acceptedActions": 4,
        "decisions": [
            {"index": 0, "seq": 0, "actionId": "search", "accepted": True},
            {"index": 1, "seq": None, "actionId": "climb", "accepted": False, "reason": "requirement_unmet"},
            {"index": 2, "seq": None, "actionId": "ring", "accepted": False, "reason": "out_of_reach"},
            {"index": 3, "seq": 1, "actionId": "buy", "accepted": True},
            {"index": 4, "seq": 2, "actionId": "climb", "accepted": True},
            {"index": 5, "seq": 3, "actionId": "ring", "accepted": True},
        ],
        "achievements": ["climber", "shopper"],
        "terminal": {"endingId": "bell_rung"},
    }


@pytest.mark.parametrize(
    "edits",
    [
        [NEXT_RELEASE],
        [('"purse": 10, "rope": 4', '"purse": 70, "rope": 25'), ("randint(1, 3)", "randint(5, 9)")],
        [("import json", "import pickle"), ("json.dumps", "pickle.dumps"), ("json.loads", "pickle.loads")],
        [('"gold"', '"coins"'), ('"bag"', '"inventory"')],
    ],
    ids=["release", "rebalance", "serialization", "reshaped state"],
)
def test_harmless_changes_match(corpus, edits):
    assert verdict(corpus, *edits).kind == "match"


@pytest.mark.parametrize(
    ("edit", "at", "sentence"),
    [
        (GATED, 4, "submission 4, `climb`: was accepted, now rejected (`requirement_unmet`)"),
        (
            ('"requirement_unmet"', '"no_rope"'),
            1,
            "submission 1, `climb`: was rejected (`requirement_unmet`), now rejected (`no_rope`)",
        ),
        (
            ('"out_of_reach"', '"too_low"'),
            2,
            "submission 2, `ring`: was rejected (`out_of_reach`), now rejected (`too_low`)",
        ),
        (
            ('["floor"] < 1', '["floor"] < 0'),
            2,
            "submission 2, `ring`: was rejected (`out_of_reach`), now accepted",
        ),
        (('"bell_rung"', '"fell"'), 6, '`terminal` was {"endingId": "bell_rung"}, now {"endingId": "fell"}'),
        (('("shopper", state["bag"]), ', ""), 6, "`achievements` lost `shopper`"),
        (('"ended"', '"abandoned"'), 6, '`finalStatus` was "ended", now "abandoned"'),
    ],
)
def test_a_changed_rule_diverges_at_its_submission(corpus, edit, at, sentence):
    found = verdict(corpus, edit, NEXT_RELEASE)
    assert (found.kind, found.at, str(found)) == ("diverged", at, sentence)
    assert (found.captured_under, found.running_under) == ("0.1.0", "0.2.0")
    assert found.expected != found.actual
    assert len(found.actual.decisions) == 6


def test_an_early_change_does_not_hide_a_later_one(corpus):
    found = verdict(corpus, ('"requirement_unmet"', '"no_rope"'), ('"bell_rung"', '"fell"'))
    assert [(each.at, each.field) for each in found.differences] == [(1, "decisions"), (6, "terminal")]


@pytest.mark.parametrize(
    ("edit", "at", "words"),
    [
        (CRASHING, 4, "was accepted, now raised KeyError: 'storey' (tower.py:"),
        (('Rejected("out_of_reach")', 'ValueError("out_of_reach")'), 2, "now raised ValueError"),
        (('state["floor"] += 1', "raise SystemExit(0)"), 4, "now raised SystemExit"),
        (('state["floor"] += 1', "raise __import__('asyncio').CancelledError"), 4, "raised CancelledError"),
        (('config["seed"]', 'config["salt"]'), 0, "starting the run raised KeyError"),
        (('{"endingId": self.state()["ending"]}', "1 / 0"), 6, "concluding the run raised ZeroDivisionError"),
    ],
)
def test_an_exception_is_a_divergence_and_never_a_rejection(corpus, edit, at, words):
    found = verdict(corpus, edit)
    assert (found.kind, found.at, len(found.actual.decisions)) == ("diverged", at, at)
    assert words in str(found)


def test_a_change_before_a_crash_comes_first(corpus):
    found = verdict(corpus, CRASHING, ('"out_of_reach"', '"too_low"'))
    assert [each.at for each in found.differences] == [2, 4]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("    def submit", "    async def submit"), "submit() returned a coroutine"),
        (('raise Rejected("unknown_action")', "yield"), "submit() returned a generator"),
        (("getattr(self, action_id)(state, **params)", 'return Rejected("x")'), "must raise Rejected"),
        (("getattr(self, action_id)(state, **params)", "return False"), "submit() returned False"),
        (("getattr(self, action_id)(state, **params)", 'return False, "shut"'), "submit() returned False"),
        (("getattr(self, action_id)(state, **params)", "return KeyError()"), "returned a KeyError"),
        (
            ("getattr(self, action_id)(state, **params)", "return type('Err', (), {'__bool__': bool})()"),
            "returned a false Err",
        ),
        (('Rejected("out_of_reach")', "Rejected(None)"), "the reason of a rejection"),
        (("def terminal", "def ending"), "Climb is not a run: it lacks terminal()"),
        (("list(CONTENT.get(campaign_id, ()))", '"1.0.1"'), "versions() must give a collection"),
        (("CONTENT.get(campaign_id, ())", 'CONTENT["keep"]'), "versions('tower') raised KeyError"),
        (('{"endingId": self.state()["ending"]}', "self"), "terminal() must give JSON data"),
        (('{"endingId": self.state()["ending"]}', 'float("nan")'), "terminal() must give JSON data"),
    ],
)
def test_an_engine_that_breaks_the_protocol_gets_no_verdict(corpus, edit, words):
    found = verdict(corpus, edit)
    assert found.kind == "error"
    assert words in str(found)


@pytest.mark.parametrize(
    ("recorded", "returned", "kind"),
    [
        (["a", "b"], '{"b", "a"}', "match"),
        ({"x": ["a"], "y": 1.0}, '{"y": 1, "x": ("a",)}', "match"),
        ("won", '__import__("enum").Enum("Ending", {"WON": "won"}).WON', "match"),
        ({"won": 1}, '{"won": True}', "diverged"),
        (["a", "b"], '["b", "a"]', "diverged"),
        ({"x": None}, "{}", "diverged"),
        ("won", "None", "diverged"),
    ],
)
def test_terminals_are_compared_as_json(corpus, recorded, returned, kind):
    edit_json(corpus / "ascent.outcome.json", lambda outcome: outcome.update(terminal=recorded))
    assert verdict(corpus, ('{"endingId": self.state()["ending"]}', returned)).kind == kind


def test_an_edited_count_or_seq_diverges(corpus):
    edit_json(corpus / "ascent.outcome.json", lambda outcome: outcome.update(acceptedActions=5))
    assert str(verdict(corpus)) == "`acceptedActions` was 5, now 4"
    edit_json(corpus / "ascent.outcome.json", lambda outcome: outcome["decisions"][3].update(seq=9))
    assert str(verdict(corpus)) == "submission 3, `buy`: `seq` was 9, now 1"


def test_unrunnable_fixtures_fail_the_run_only_if_nothing_ran(corpus):
    version_gone = ('"1.0": {', '"1.1": {')
    assert verdict(corpus, WITHDRAWN).reason == "campaign_withdrawn"
    assert verdict(corpus, version_gone).reason == "campaign_version_missing"
    assert not run_corpus(tower(version_gone), corpus)
    add_ascent(corpus, "poor", campaign_version="2.0")
    assert run_corpus(tower(version_gone), corpus)


def test_an_unpinned_version_is_never_guessed(corpus):
    edit_json(corpus / "ascent.fixture.json", lambda fixture: fixture.pop("campaignVersion"))
    assert "which version of `tower` to run: 1.0, 2.0" in str(verdict(corpus))
    assert verdict(corpus, (', "2.0": {"purse": 3, "rope": 4}', "")).kind == "match"


def test_ids_count_apart_and_never_change():
    ids = IdSource()
    drawn = [ids.new_game_id(), ids.new_game_id(), ids.new_seed(), str(ids.new_uuid())]
    assert drawn == ["game-1", "game-2", "seed-1", "00000000-0000-4000-8000-000000000001"]


@pytest.mark.parametrize(("config", "seed"), [({}, "seed-1"), ({"seed": None}, "seed-1"), ({"seed": 0}, 0)])
def test_an_omitted_seed_is_derived_and_not_stored(tmp_path, config, seed):
    engine = tower(
        ('random.Random(config["seed"])', 'config["seed"]'),
        ('{"endingId": self.state()["ending"]}', "self.dice"),
    )
    config = {"campaignId": "tower", **config}
    assert add_fixture(engine, tmp_path, "start", [], config=config, campaign_version="1.0").terminal == seed
    assert Fixture.load(tmp_path / "start.fixture.json").config == config


def test_an_engine_cannot_edit_the_fixture(tmp_path):
    engine = tower(
        ('config["seed"]', 'config.pop("seed")'), ("self.saved = self.dump(state)", "params.clear()")
    )
    submissions = (Submission("buy", {"item": "rope"}),)
    add_fixture(engine, tmp_path, "buy", submissions, config=CONFIG, campaign_version="1.0")
    saved = Fixture.load(tmp_path / "buy.fixture.json")
    assert (saved.config, saved.submissions[0].params) == (CONFIG, {"item": "rope"})
