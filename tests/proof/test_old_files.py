"""The old side runs in a copy of its revision, and stays there whatever path it gives."""

from importlib.machinery import EXTENSION_SUFFIXES

from lzreplay._base.revisions import copy_revision
from tests.proof.test_compare import compare, values

EVERY_WAY = """
    import os, runpy, sqlite3, subprocess
    from pathlib import Path

    HOME = Path({home})

    class Till:
        def apply(self, event):
            self.opened = (HOME / "rules/rate").read_text()
            self.looked = (HOME / "rules/added").exists()
            self.listed = sorted(one.name for one in HOME.glob("rules/*"))
            self.plugins = os.listdir("plugins")
            self.run = runpy.run_path(str(HOME / "plugin.py"))["RATE"]
            self.by_a_program = subprocess.check_output(["cat", "rules/rate"], text=True)
            self.paths = [one.path for one in os.scandir(HOME / "steady")], {more}
"""
UNVERSIONED = """
    import logging, os, shutil, subprocess
    from pathlib import Path

    logging.basicConfig(filename="drafts/log")

    class Till:
        def apply(self, event):
            self.walked = sorted(map(str, Path("data").rglob("*")))
            self.is_link = os.path.islink("data/raw"), Path("data/local").is_symlink()
            self.by_a_program = subprocess.check_output(["cat", "data/raw/deep/rate", "data/local"])
            self.commit = subprocess.check_output(["git", "rev-parse", "HEAD"])
            self.empty = os.listdir("inbox")
            Path("drafts/audit").write_text("sale")
            shutil.rmtree("cache", ignore_errors=True)
            os.mkdir("cache")
"""


def write_rates(project, rate):
    project.write("rules/rate", rate)
    project.write("plugin.py", f"RATE = {rate}")


def changes_with(project, more):
    project.write("till.py", EVERY_WAY.format(home=repr(str(project.folder)), more=more))
    project.write("steady/one", "")
    project.write("plugins/README", "")
    project.write_log({"name": "sale"})
    write_rates(project, "2")
    project.commit()
    write_rates(project, "3")
    project.write("rules/added", "")
    project.write("plugins/added/rate", "")
    return sorted(path for path, *_ in values(compare(project))[1])


CHANGES = ["by_a_program", "listed[0]", "looked", "opened", "plugins[1]", "run"]


def test_an_absolute_path_into_the_checkout_leads_to_the_revisions_file(project):
    assert changes_with(project, "None") == CHANGES


def test_the_working_directory_in_the_state_is_no_change_and_hides_none(project):
    assert changes_with(project, "os.getcwd(), Path('rules').resolve()") == CHANGES


def test_what_belongs_to_no_revision_is_alike_on_both_sides(project):
    project.write("till.py", UNVERSIONED)
    project.write(".gitignore", "raw\nlocal\ncache\n")
    project.write("data/README", "")
    project.write_log({"name": "sale"})
    project.commit()
    for name in ("data/raw/deep/rate", "data/local", "cache/old", "drafts/untracked"):
        project.write(name, "2")
    (project.folder / "inbox").mkdir()
    assert values(compare(project)) == (0, [])


def test_what_only_the_old_code_writes_stays_out_of_the_checkout(project):
    till = "class Till:\n    def apply(self, event):\n        self.last = event.name\n"
    project.write("till.py", till + f"open({str(project.folder / 'one')!r}, 'w'), open('other', 'w')\n")
    project.write_log({"name": "sale"})
    project.commit()
    project.write("till.py", till)
    assert values(compare(project)) == (0, [])
    assert sorted(one.name for one in project.folder.iterdir()) == [".git", "log.jsonl", "till.py"]


def test_a_module_that_was_built_from_todays_source_does_not_hide_the_revisions(project):
    project.write("rates.py", "")
    project.write(".gitignore", f"*{EXTENSION_SUFFIXES[0]}\n")
    project.commit()
    for module in ("rates", "written_in_c"):
        project.write(module + EXTENSION_SUFFIXES[0], "")
    with copy_revision("HEAD", project.folder) as copy:
        built = [one.name for one in copy.root.glob(f"*{EXTENSION_SUFFIXES[0]}")]
    assert built == ["written_in_c" + EXTENSION_SUFFIXES[0]]
