import os
import subprocess
from html.parser import HTMLParser

import pytest

from lzreplay import ReplayHarness
from lzreplay._report.timeline import build_timeline
from tests.subjects import RECORD, VERIFY, Project, Till, overcharging, sales
from tests.support import lzreplay, service

MARKUP = "<img src=x onerror=\"document.title='ran'\"></pre><script>document.title='ran'</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.classes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.classes += dict(attributes).get("class", "").split() if tag == "td" else []

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def page(tmp_path):
    project = Project(tmp_path)
    for row in project.rows:
        row |= {"name": MARKUP, "till": MARKUP + row["till"]}
    project.save()
    lzreplay(*RECORD, "--values", cwd=tmp_path)
    project.edit(
        "self.count += 1", "self.count = event.name\n        assert event.seq < 3, event.name  # <b>"
    )
    assert lzreplay(*VERIFY, "--html", "report.html", cwd=tmp_path).returncode == 1
    return tmp_path / "report.html"


def assert_whole_and_inert(page):
    assert not page.tags & {"img", "script", "b", "link", "a", "iframe"}
    assert f"count differs after {MARKUP} in 3 of 3 streams" in page.text
    assert "assert event.seq < 3, event.name  # <b>" in page.text
    assert page.classes.count("diverged") == 2


def test_the_page_has_findings_timeline_and_source_as_text(page):
    assert_whole_and_inert(Page(page.read_text(encoding="utf-8")))


@pytest.mark.service
def test_a_browser_sees_the_same(page, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [service("LZREPLAY_TEST_CHROMIUM"), *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120).stdout
    assert "<title>lzreplay verify: divergent</title>" in dom
    assert_whole_and_inert(Page(dom))


def test_a_check_that_cannot_start_replaces_the_earlier_page(page):
    (page.parent / "till.lzfp").unlink()
    assert lzreplay(*VERIFY, "--html", page, cwd=page.parent).returncode == 2
    assert "cannot read the fingerprint" in Page(page.read_text(encoding="utf-8")).text


def test_a_long_timeline_is_cut_to_the_divergence():
    fingerprint = ReplayHarness(Till).record(sales(300))
    findings = ReplayHarness(overcharging(200)).check(sales(300), fingerprint)
    timeline = build_timeline(fingerprint.stream("log"), findings)
    assert timeline.columns == [None, *range(192, 209), None]
    assert timeline.rows["total"] == ["gap", *["changed"] * 8, "diverged", *["unknown"] * 8, "gap"]
