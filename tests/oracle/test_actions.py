import pytest

from lzreplay._actions.running import run
from lzreplay._check.check import Check
from lzreplay._report.terminal import report_lines
from lzreplay.oracle.actions import RunCorpus
from tests.oracle.support import CRASHING, GATED, tower


def test_a_corpus_reports_like_any_check(corpus):
    assert run(Check(tower(), corpus), RunCorpus()).passed
    report = run(Check(tower(CRASHING), corpus), RunCorpus())
    [finding] = report.findings
    assert (report.outcome, finding.stream, finding.seq, finding.kind) == ("divergent", "ascent", 4, "raised")
    assert "tower.py:" in finding.location


@pytest.mark.parametrize("redact", [False, True])
def test_redact_withholds_a_corpus_values(corpus, redact):
    report = run(Check(tower(GATED), corpus, redact=redact), RunCorpus())
    assert ("requirement_unmet" in f"{report.to_json()}{report_lines(report)}") != redact
