import re
import shlex

from tests.manual.pages import Page
from tests.support import lzreplay


def test_the_check_for_pull_requests_finds_a_change(project):
    Page.at("docs/guides/compare.md").write_files(project.folder)
    project.commit()
    project.edit("till.py", "round", "int")
    project.commit()
    (workflow,) = Page.at("docs/reference/compare.md").blocks("yaml")
    (command,) = re.findall(r"run: lzreplay (compare .*)", workflow)
    assert lzreplay(*shlex.split(command), cwd=project.folder).returncode == 1
    assert "687" in (project.folder / "replay.html").read_text("utf-8")
