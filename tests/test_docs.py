import re

import pytest

import lzreplay
from lzreplay.cli.main import COMMANDS, cli
from tests.guides import Guide
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/testing.md"])
def test_the_examples_print_what_the_page_shows(page, tmp_path):
    guide = Guide(page)
    guide.write_files(tmp_path)
    assert "failed" not in guide.follow(tmp_path)


def test_a_page_that_shows_the_wrong_output_is_caught(tmp_path):
    guide = Guide("docs/api.md")
    guide.text = guide.text.replace("actual 49", "actual 48")
    guide.write_files(tmp_path)
    with pytest.raises(AssertionError):
        guide.follow(tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_every_public_name_and_option_is_documented():
    def flags(command):
        own = [parameter.opts for parameter in command.params if parameter.param_type_name == "option"]
        return own + [flag for member in getattr(command, "commands", {}).values() for flag in flags(member)]

    manual = " ".join(page.read_text("utf-8") for page in PAGES)
    spellings = [[name] for name in lzreplay.__all__]
    spellings += [flag for name in COMMANDS for flag in flags(cli.get_command(None, name))]
    assert [names for names in spellings if not any(name in manual for name in names)] == []
