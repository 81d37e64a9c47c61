import re
import sys

import pytest

from tests.manual.pages import Page, copy_example, shell
from tests.support import edit, git, lzreplay


@pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")
def test_the_ci_commands_find_the_commit_that_changed_a_decision(tmp_path):
    page, example = Page.at("docs/reference/corpus.md"), copy_example("corpus", tmp_path)

    def commit(subject, *change):
        if change:
            edit(example / "expenses.py", *change)
        git("add", ".", cwd=example)
        git("commit", "-m", subject, cwd=example)

    def exit_code(script):
        return shell(script, example, PYTHONDONTWRITEBYTECODE="1").returncode

    git("init", cwd=example)
    commit("Release")
    git("tag", "v1.0.0", cwd=example)
    commit("Break the import", "class OwnClaim(", "klass OwnClaim(")
    commit("Mend the import", "klass", "class")
    edit(example / "expenses.py", '"100.00"', '"50.00"')
    lzreplay("corpus", "accept", "rules:engine", "corpus/lunch-is-paid-once", cwd=example)
    commit("Ask for more receipts")
    commit("Raise the mileage rate", '"0.30"', '"0.45"')

    ci_commands = re.findall(r"run: (lzreplay .*)", page.blocks("yaml")[0])
    assert list(map(exit_code, ci_commands)) == [0, 1]
    assert exit_code(page.blocks("sh")[0]) == 0
    assert git("log", "-1", "--format=%s", "refs/bisect/bad", cwd=example) == "Ask for more receipts\n"
