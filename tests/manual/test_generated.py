import runpy

from tests.support import ROOT


def test_the_pages_for_commands_and_config_are_current():
    pages = runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]()
    assert len(pages) == 2
    for path, text in pages.items():
        assert path.read_text("utf-8") == text, f"{path.name} is out of date. To write it again: make docs"
