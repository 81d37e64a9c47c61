"""`lzreplay check`: several checks, one verdict."""

import json

import pytest
from eventsourcing.cipher import AESCipher

from lzreplay._check.check import Check
from lzreplay._check.session import open_session, sharing_sources
from lzreplay._project.checking import check_project
from lzreplay._project.config import load_project
from lzreplay._report.github import annotations, job_summary
from lzreplay._report.junit import junit_xml
from lzreplay._report.page import page
from lzreplay._report.terminal import project_lines
from lzreplay.errors import ReplayUsageError
from tests.manual.pages import copy_example
from tests.support import lzreplay, lzreplay_json, python

TILL = """
class Till:
    def __init__(self):
        self.total = 0

    def apply(self, event):
        self.total += event.payload
"""
BANK = """
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate

class Customer(Aggregate):
    def __init__(self, iban):
        self.iban = iban

class Bank(Application):
    pass
"""
LOG = "".join(json.dumps({"seq": seq, "name": "sold", "payload": 5}) + "\n" for seq in range(3))


def table(name, subject="till:Till", **more):
    keys = {"subject": subject, "source": "log.jsonl", **more}
    return f"[checks.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def check(repository, *names, **flags):
    return check_project(*names, project=load_project(repository.folder), **flags)


def outcomes(outcome):
    return {f"{one.name} {one.action}": one.report.outcome for one in outcome.results}


def text(outcome):
    return "\n".join(project_lines(outcome))


@pytest.fixture
def till(repository):
    repository.write({"till.py": TILL, "log.jsonl": LOG})
    return repository


def test_a_name_stands_for_its_arguments_from_any_folder_of_a_src_layout(repository):
    config = "against = 'main'\ntable = 'outbox'\n" + table("till", fingerprint="replay/till.lzfp")
    repository.write({"src/till.py": TILL, "log.jsonl": LOG, "lzreplay.toml": config, "docs/index.md": ""})
    repository.commit()
    docs = repository.folder / "docs"
    assert lzreplay("record", "till", cwd=docs).returncode == 0
    assert lzreplay("show", "till", cwd=docs).stdout.startswith("replay/till.lzfp: 3 events")
    assert lzreplay("export", "till", "-o", "copy.jsonl", cwd=docs).returncode == 0
    assert (docs / "copy.jsonl").exists()

    repository.edit("src/till.py", "+=", "-=")
    code, report = lzreplay_json("check", cwd=docs)
    assert (code, report["outcome"]) == (1, "divergent")
    verify, compare, prove = report["checks"]
    assert [one["outcome"] for one in (verify, compare, prove)] == ["divergent", "divergent", "ok"]
    assert (compare["name"], compare["action"]) == ("till", "compare")
    assert compare["findings"][0]["location"] == "src/till.py:7"
    step = lzreplay("shrink", "till", cwd=docs, env={"PYTHONPATH": ""}).stdout.splitlines()[-1]
    assert step == "  (cd .. && PYTHONPATH=src pytest test_shrunk.py)"


def test_the_page_shows_once_what_verify_and_compare_both_found(till):
    both = table("till", fingerprint="till.lzfp", against="HEAD", run=["verify", "compare"])
    till.write({"lzreplay.toml": both})
    till.commit()
    lzreplay("record", "till", cwd=till.folder)
    till.edit("till.py", "+=", "-=")
    html = page(check(till))
    assert html.count("total differs") == 1
    assert '<pre class="expected">5</pre>' in html
    assert "total differs" in page(check(till, run=["verify"]))


def test_a_fault_of_one_check_leaves_the_others_reported(till):
    verified = {"fingerprint": "till.lzfp", "run": ["verify"]}
    tables = [
        table("sound", **verified),
        table("crashes", "crashes:Till", **verified),
        table("hangs", "hangs:Till", timeout=0.2, **verified),
        table("lost", "lost:Till", **verified),
        table("unrecorded", fingerprint="none.lzfp", run=["verify"]),
        table("unset", source="${NO_SUCH_VARIABLE}"),
        table("misspelt", strid=2),
        table("uncompared", against="no-such-branch", run=["compare"]),
    ]
    crashes = TILL.replace("self.total += event.payload", "__import__('os')._exit(0)")
    hangs = TILL.replace("self.total += event.payload", "while True: pass")
    till.write({"lzreplay.toml": "".join(tables), "crashes.py": crashes, "hangs.py": hangs})
    till.commit()
    assert lzreplay("record", "sound", cwd=till.folder).returncode == 0

    outcome = check(till)
    assert [one.name for one in outcome.results if one.report.passed] == ["sound"]
    assert len(outcome.results) == len(tables)
    for cause in [
        "7 of 8 checks did not pass",
        "cannot import lost",
        "lzreplay record unrecorded",
        "NO_SUCH_VARIABLE is not set",
        "Did you mean 'stride'?",
        "no-such-branch",
    ]:
        assert cause in text(outcome)


def test_a_crash_keeps_what_an_earlier_action_found(till):
    till.write({"lzreplay.toml": table("till", fingerprint="till.lzfp", setup="fragile:set_up")})
    till.write({"fragile.py": "def set_up(): pass"})
    lzreplay("record", "till", cwd=till.folder)
    till.edit("till.py", "+=", "-=")
    crash = "import os, lzreplay._actions.prove as p\ndef set_up(): p.Prove.perform = lambda *_: os._exit(0)"
    till.write({"fragile.py": crash})
    assert outcomes(check(till)) == {"till verify": "divergent", "till prove": "error"}


def test_corpora_and_simulations_run_with_the_rest(tmp_path):
    copy_example("corpus", tmp_path)
    (tmp_path / "racy.py").write_text("async def scenario(world):\n    assert False, 'planted'\n")
    config = "seeds = 3\njobs = 1\n[checks.rules]\nengine = 'rules:engine'\ncorpus = 'corpus'\n"
    (tmp_path / "lzreplay.toml").write_text(config + "[checks.racy]\nscenario = 'racy:scenario'")
    outcome = check_project(project=load_project(tmp_path), against="main")
    assert outcomes(outcome) == {"rules corpus": "ok", "racy sim": "divergent"}
    assert "planted" in text(outcome)


def test_nothing_to_check_is_an_error(till):
    till.write({"lzreplay.toml": ""})
    with pytest.raises(ReplayUsageError, match="has no checks"):
        check(till)
    till.write({"lzreplay.toml": table("till")})
    with pytest.raises(ReplayUsageError, match="Did you mean 'till'"):
        check(till, "tll")
    assert "verify needs `fingerprint`" in text(check(till, run=["verify"]))
    assert outcomes(check(till, run=["compare"], against="")) == {"till compare": "error"}


def test_a_variables_value_is_neither_printed_nor_stored(till):
    config = table("till", source="${LOG}", seq_field="${FIELD}", fingerprint="till.lzfp", run=["verify"])
    till.write({"lzreplay.toml": config, "hush-hush.jsonl": LOG.replace("seq", "quiet_field")})
    variables = {"LOG": "hush-hush.jsonl", "FIELD": "quiet_field"}
    assert lzreplay("record", "till", cwd=till.folder, env=variables).returncode == 0
    assert "quiet_field" not in lzreplay("show", "till", "--json", cwd=till.folder).stdout
    (till.folder / "hush-hush.jsonl").unlink()
    done = lzreplay("check", "--junit", "junit.xml", cwd=till.folder, env=variables)
    assert done.returncode == 2
    assert "${LOG}" in done.stderr
    assert "hush" not in done.stderr + (till.folder / "junit.xml").read_text()


def test_only_a_terminal_is_shown_the_values_of_an_encrypted_store(repository, monkeypatch):
    monkeypatch.setenv("CIPHER_TOPIC", "eventsourcing.cipher:AESCipher")
    monkeypatch.setenv("CIPHER_KEY", AESCipher.create_key(32))
    config = table("bank", "bank:Bank", source="bank.db", fingerprint="bank.lzfp", run=["verify"])
    repository.write({"bank.py": BANK, "lzreplay.toml": config})
    store = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "bank.db"}
    python("-c", f"from bank import *; Bank({store}).save(Customer('de00-1234'))", cwd=repository.folder)
    lzreplay("record", "bank", cwd=repository.folder)
    repository.edit("bank.py", "= iban", "= iban.upper()")
    outcome = check(repository, on_terminal=True)
    assert "DE00-1234" in text(outcome.on_terminal())
    kept = [junit_xml(outcome).decode(), page(outcome), job_summary(outcome), *annotations(outcome)]
    assert all("iban differs" in output and "DE00" not in output for output in kept)


class TestASubjectThatTheBaseRevisionLacks:
    @pytest.fixture
    def branch(self, till):
        till.write({"lzreplay.toml": "against = 'main'\nrun = ['compare']\n" + table("till")})
        till.commit()
        till.git("checkout", "-q", "-b", "feature")
        return till

    def test_is_proved_if_it_is_new(self, branch):
        branch.write({"tips.py": TILL.replace("Till", "Tips")})
        branch.edit("lzreplay.toml", "[checks", table("tips", "tips:Tips") + "[checks")
        outcome = check(branch, "tips")
        assert outcomes(outcome) == {"tips prove": "ok"}
        assert "Not compared, because the base revision lacks the subject: tips:Tips" in text(outcome)

    @pytest.mark.parametrize(
        ("name", "result", "words"),
        [("till", "divergent", "ran with: subject = till:Till"), ("register", "error", "add old_subject")],
    )
    def test_fails_if_a_checked_subject_was_renamed(self, branch, name, result, words):
        branch.write({"register.py": TILL.replace("Till", "Register").replace("+=", "-=")})
        branch.edit("lzreplay.toml", table("till"), table(name, "register:Register"))
        outcome = check(branch)
        assert outcomes(outcome) == {f"{name} compare": result}
        assert words in text(outcome)

    @pytest.mark.parametrize("left_behind", [None, "from register import Register as Till"])
    def test_fails_if_it_was_moved_as_its_check_was_added(self, till, left_behind):
        till.commit()
        (till.folder / "till.py").unlink()
        till.write({"till.py": left_behind} if left_behind else {})
        till.write({"register.py": TILL.replace("Till", "Register").replace("+=", "-=")})
        till.write({"lzreplay.toml": table("register", "register:Register", against="main", run=["compare"])})
        assert 'add old_subject = "till:Till"' in text(check(till))
        assert outcomes(check(till, old_subject="till:Till")) == {"register compare": "divergent"}


def test_only_sessions_that_read_alike_share_a_source(till):
    def source_of(**options):
        with open_session(Check(dict, till.folder / "log.jsonl", options=options)) as session:
            return session.source

    with sharing_sources():
        first = source_of()
        assert source_of(stream_field="name").stream_ids() != first.stream_ids()
        (till.folder / "log.jsonl").write_text("")
        assert len(list(next(source_of().streams(["log"])).events())) == 3


def test_pytest_shows_no_value_as_a_command_of_github_actions(till, monkeypatch):
    raising = TILL.replace("self.total += event.payload", "raise ValueError('##' + '[error]')")
    test = "from till import Till\ndef test_it(replay): replay.prove(Till, 'log.jsonl', fresh=False)"
    till.write({"till.py": raising, "lzreplay.toml": table("till"), "test_till.py": test})
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    printed = python("-m", "pytest", "lzreplay.toml", "test_till.py", cwd=till.folder).stdout
    assert "2 failed" in printed and "##\\[error]" in printed and "##[" not in printed
