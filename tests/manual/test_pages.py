import re
from itertools import chain

import pytest

import lzreplay
from lzreplay._cli.main import COMMANDS, cli
from tests.manual.pages import PAGES, Page, mentions, shows
from tests.support import ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_the_examples_do_what_the_page_shows(page, tmp_path):
    Page.at(page).follow(tmp_path)
    for name in Page.at(page).tests_named():
        file, _, function = name.partition("::")
        assert f"def {function}(" in (ROOT / file).read_text()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```console\n$ echo expected 688\nexpected 6\n```", "It printed:\nexpected 688"),
        ("```console\n$ echo surprise\n```", "It printed:\nsurprise"),
        ("```console\n$ echo ok; false\nok\n```", "It exited with 1"),
        ("```python\nassert 1 == 2\n```", "AssertionError"),
        ("```pycon\n>>> 688\n6\n```", "Got:"),
        ("```sh\nlzreplay check\n```", "no test runs this example"),
        ("[It](examples/reactive)\n```python basket.py\nno such line\n```", "misquotes basket.py"),
    ],
)
def test_an_untrue_page_is_caught(text, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        Page(text).follow(tmp_path)


def test_the_tutorial_and_the_guides_stay_short():
    pages = [ROOT / "docs" / "tutorial.md", *(ROOT / "docs" / "guides").glob("*.md")]
    assert sum(len(page.read_text("utf-8").split()) for page in pages) < 8000


REPORT = "divergent: 1 finding\n\n  expected 688\n  actual 687\n"


@pytest.mark.parametrize(
    "shown",
    [
        REPORT,
        REPORT + "\n",
        REPORT + "...\n",
        "...\n  expected 688\n...\n",
        "divergent: ...\n...\n  actual 6...\n",
    ],
)
def test_dots_stand_for_what_a_page_leaves_out(shown):
    assert shows(shown, REPORT)


@pytest.mark.parametrize(
    "shown",
    [
        pytest.param("...\n  expected 6\n...\n", id="the end of a line"),
        pytest.param("...\nexpected 688\n...\n", id="the start of a line"),
        pytest.param("  expected 688\n  actual 687\n", id="the first lines"),
        pytest.param("divergent: 1 finding\n\n  actual 687\n", id="a line between"),
        pytest.param("divergent: 1 finding\n", id="the last lines"),
        pytest.param("divergent: ... 687\n", id="lines, by dots within one"),
    ],
)
def test_nothing_else_may_be_left_out(shown):
    assert not shows(shown, REPORT)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def flags(command):
    """The spellings of each option of a command, and of those below it."""
    own = [one.opts + one.secondary_opts for one in command.params if one.param_type_name == "option"]
    return own + [flag for member in getattr(command, "commands", {}).values() for flag in flags(member)]


def unknown_flags(text, pytest_config):
    """The flags in inline code that do not exist. Where the code names a command, they must be its own."""
    own = {name: set(chain(*flags(cli.get_command(None, name)))) for name in COMMANDS}
    unknown = []
    for code in re.findall(r"`([^`]+)`", re.sub(r"(?ms)^```.*?^```$", "", text)):
        first = code.removeprefix("lzreplay ").split()[0]
        if first not in own and first != "pytest" and not code.startswith(("--", "lzreplay ")):
            continue
        known = own.get(first, set(chain(*own.values()))) | {"--help", "--version"}
        for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*\w(?![\w-])", code):
            if flag.startswith("--lzreplay-"):
                if not hasattr(pytest_config.option, flag[2:].replace("-", "_")):
                    unknown.append(flag)
            elif first != "pytest" and flag not in known:
                unknown.append(flag)
    return unknown


def test_every_flag_outside_an_example_exists(pytestconfig):
    # The benchmarks have flags of their own, and `--branch` is coverage.py's.
    pages = [page for page in [*PAGES, ROOT / "CHANGELOG.md"] if page.name != "performance.md"]
    manual = "\n".join(page.read_text("utf-8") for page in pages)
    assert set(unknown_flags(manual, pytestconfig)) - {"--branch"} == set()


def test_a_flag_that_does_not_exist_is_caught(pytestconfig):
    text = "`--strides 2`, `lzreplay verify\nshop --extend`, `record --extend`, `pytest --lzreplay-keep`"
    assert unknown_flags(text, pytestconfig) == ["--strides", "--extend", "--lzreplay-keep"]


def test_every_public_name_and_option_is_documented():
    manual = " ".join(page.read_text("utf-8") for page in PAGES)
    spellings = [[name] for name in lzreplay.__all__]
    spellings += [flag for name in COMMANDS for flag in flags(cli.get_command(None, name))]
    assert [names for names in spellings if not any(mentions(manual, name) for name in names)] == []


def test_a_longer_name_does_not_document_a_shorter_one():
    manual = "`--stream-field NAME`, `lzreplay.ReplayLog` and `run_all()`"
    assert all(mentions(manual, name) for name in ("--stream-field", "ReplayLog", "run_all"))
    assert not any(mentions(manual, name) for name in ("--stream", "-s", "Replay", "run"))
