"""JUnit, GitHub's annotations and job summary, and the page for several checks."""

import json
import re
from xml.etree import ElementTree

import pytest

from lzreplay import ReplayDivergence
from lzreplay._check.report import Report
from lzreplay._project.results import ProjectReport, Result
from lzreplay._report.files import write_html, write_junit
from lzreplay._report.github import annotations, job_summary
from lzreplay.errors import ReplayLogMismatchError, ReplayUsageError
from tests.support import git, lzreplay

HOSTILE = "<b>]]>&\x00\x1b\ufffe\ud800</pre>```|[a](b)%0A\n::error::forged"
NOISY = """
import os
os.write(1, b"::error::forged\\n  ::stop-commands::x\\rsaid ##[error]forged\\n")
os.write(2, b"::add-mask::ok\\n")

class Till:
    def apply(self, event):
        setattr(self, "::notice::forged", event.payload + "##[error]forged")
"""


@pytest.fixture
def outcome(tmp_path):
    (tmp_path / ".git").mkdir()
    finding = ReplayDivergence(seq=1, kind="value", label=HOSTILE, actual=HOSTILE, location="a,b.py:7")
    results = [
        Result("shop", "compare", Report("compare", 1, 3, findings=[finding])),
        Result("shop", "prove", Report("prove", 1, 3)),
        Result("_rules_", "corpus", Report.refusal("corpus", ReplayUsageError(HOSTILE))),
    ]
    return ProjectReport(results, tmp_path / "service")


def test_exit_1_wins_over_3_and_3_over_2(outcome):
    divergent, passed, error = outcome.results
    mismatch = Result("a", "verify", Report("verify", mismatches=[ReplayLogMismatchError("", change="grew")]))
    worst_last = [passed, error, mismatch, divergent]
    outcomes = [ProjectReport(worst_last[:length], outcome.root).outcome for length in range(5)]
    assert outcomes == ["error", "ok", "error", "log_mismatch", "divergent"]


def test_junit_is_well_formed_whatever_the_values_hold(outcome, tmp_path):
    write_junit(outcome, tmp_path / "reports" / "junit.xml")
    suites = ElementTree.parse(tmp_path / "reports" / "junit.xml").getroot()
    assert [suites.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [(case.get("classname"), case.get("name"), case[0].tag) for case in suites.iter("testcase")] == [
        ("shop", "compare", "failure"),
        ("shop", "prove", "system-out"),
        ("_rules_", "corpus", "error"),
    ]
    assert r"<b>]]>&\x00\x1b\ufffe\ud800</pre>" in suites.find(".//failure").text


def test_an_annotation_is_one_line_on_a_path_from_the_top_of_the_repository(outcome):
    located, error = annotations(outcome)
    assert located.startswith("::error file=service/a%2Cb.py,line=7,title=lzreplay compare shop::<b>")
    assert "%250A" in located
    assert error.startswith("::error title=lzreplay corpus _rules_::")
    assert (located + error).isprintable()


def test_the_summary_and_the_page_show_values_as_text(outcome, tmp_path):
    summary = job_summary(outcome)
    assert set(re.findall("<[^>]*>", summary)) == {"<pre>", "</pre>"}
    markdown = re.sub("<pre>.*?</pre>", "", summary, flags=re.S)
    assert "forged" not in markdown
    assert "| &#95;rules&#95; | corpus | **error** |" in markdown
    write_html(outcome, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<b>" not in page
    assert "2 of 2 checks did not pass" in page
    assert page.count("&lt;b&gt;") >= 3


def test_neither_file_replaces_one_of_another_kind(outcome, tmp_path):
    (store := tmp_path / "events.jsonl").write_text("{}")
    for write in (write_html, write_junit):
        with pytest.raises(ReplayUsageError, match="will not replace it"):
            write(outcome, store)
    assert store.read_text() == "{}"


@pytest.fixture
def noisy(tmp_path):
    (tmp_path / "till.py").write_text(NOISY)
    (tmp_path / "log.jsonl").write_text(json.dumps({"seq": 0, "name": "sold", "payload": "Jane"}))
    (tmp_path / "lzreplay.toml").write_text("[checks.till]\nsubject = 'till:Till'\nsource = 'log.jsonl'")
    return tmp_path


@pytest.mark.parametrize("flags", [(), ("--json", "--redact")])
def test_the_runner_finds_no_command_but_ours(noisy, flags):
    for arguments in (["init"], ["add", "."], ["commit", "-m", "A till"]):
        git(*arguments, cwd=noisy)
    (noisy / "till.py").write_text(NOISY.replace("payload +", "payload * 2 +"))
    runner = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "summary.md"}
    files = ["--junit", "junit.xml", "--html", "page.html"]
    done = lzreplay("check", "--against=HEAD", "--run=compare", *files, *flags, cwd=noisy, env=runner)
    assert done.returncode == 1
    lines = (done.stdout + done.stderr).splitlines()
    (command,) = [line for line in lines if line.lstrip().startswith("::") or "##[" in line]
    assert command.startswith("::error file=till.py,line=8,")
    assert r"\::add-mask::ok" in lines
    outputs = [command, *((noisy / name).read_text() for name in ("summary.md", "junit.xml", "page.html"))]
    assert ["Jane" in output for output in outputs] == [not flags] * 4
    assert not flags or json.loads(done.stdout)["outcome"] == "divergent"


@pytest.mark.parametrize("arguments", [["check", "--no-such-flag"], ["prove", "killer:Till", "log.jsonl"]])
def test_a_run_that_ends_early_leaves_no_earlier_pass(noisy, arguments):
    passed = ProjectReport([Result("till", "prove", Report("prove", 1, 1))], noisy)
    write_junit(passed, noisy / "junit.xml")
    write_html(passed, noisy / "page.html")
    (noisy / "killer.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGKILL)")
    assert lzreplay(*arguments, "--junit=junit.xml", "--html", "page.html", cwd=noisy).returncode
    assert ElementTree.parse(noisy / "junit.xml").getroot().get("errors") == "1"
    assert f"<title>lzreplay {arguments[0]}: error</title>" in (noisy / "page.html").read_text()
