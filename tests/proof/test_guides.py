import re
import shlex

from tests.guides import Guide
from tests.support import lzreplay


def test_the_prove_page_and_the_command_that_its_report_suggests(project):
    guide = Guide("docs/reference/prove.md")
    guide.write_files(project.folder)
    suggested = guide.follow(project.folder).splitlines()[-1]
    assert "shrunk to 1 event" in lzreplay(*shlex.split(suggested)[1:], cwd=project.folder).stdout


def test_the_compare_page_and_its_check_for_pull_requests(project):
    guide = Guide("docs/reference/compare.md")
    guide.write_files(project.folder)
    project.commit()
    project.edit("till.py", "round", "int")
    guide.follow(project.folder)
    project.commit()
    (command,) = re.findall(r"run: lzreplay (compare .*)", *guide.blocks("yaml"))
    assert lzreplay(*shlex.split(command), cwd=project.folder).returncode == 1
    assert "687" in (project.folder / "replay.html").read_text("utf-8")
