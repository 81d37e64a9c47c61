"""What the subject does to its process as it is imported, and what lies around the checkout."""

import os
import zipfile

import pytest

from lzreplay import ReplayHarness
from tests.proof.conftest import Project
from tests.proof.test_compare import compare, error_of, values, write_till
from tests.support import git

CHANGED = (1, [("tax", "20", "30")])
MOVES_HOME = "import os\nos.chdir(os.path.dirname(os.path.abspath(__file__)))\n"
READS_AT_EACH_EVENT = """
class Till:
    def apply(self, event):
        with open("rate.txt") as rate, open("bonus.txt") as bonus:
            self.tax = event.payload * int(rate.read()) + int(bonus.read())
"""


def with_rates(project, text):
    write_till(project).write("till/rates.py", text)
    return project


def test_a_variable_that_the_working_tree_sets_does_not_reach_the_revision(project):
    with_rates(project, "import os\nRATE = int(os.environ.setdefault('RATE', '2'))\n").commit()
    project.edit("till/rates.py", "2", "3")
    assert values(compare(project)) == CHANGED


def test_a_folder_that_the_working_tree_puts_on_the_path_does_not_reach_the_revision(project):
    with_rates(project, "import sys\nsys.path.append('low')\nfrom table import RATE\n")
    project.write("low/table.py", "RATE = 2\n")
    project.write("high/table.py", "RATE = 3\n")
    project.commit()
    project.edit("till/rates.py", "low", "high")
    (project.folder / "low/table.py").unlink()
    assert values(compare(project)) == CHANGED


def test_each_side_loads_its_own_dotenv_file_from_beside_its_module(project):
    pytest.importorskip("dotenv")
    with_rates(project, "import dotenv, os\ndotenv.load_dotenv()\nRATE = int(os.environ.get('RATE', 0))\n")
    project.write("till/.env", "RATE=2\n")
    project.commit()
    project.write("till/.env", "RATE=3\n")
    assert values(compare(project)) == CHANGED


def test_a_worker_of_a_proof_makes_each_change_to_the_environment_once(project):
    once = "import os\nassert 'TILL_LOADED' not in os.environ\nos.environ['TILL_LOADED'] = '1'\n"
    with_rates(project, once + "RATE = 2\n")
    assert project.run("prove", "till:Till", "log.jsonl", "--pin-env", "TILL_LOADED")[0] == 0


@pytest.fixture
def moving(project):
    project.write("till/__init__.py", MOVES_HOME + READS_AT_EACH_EVENT)
    project.write("till/rate.txt", "2")
    project.write("till/bonus.txt", "0")
    project.write(".gitignore", "bonus.txt\n")
    project.write_log({"name": "sale", "payload": 10})
    return project


def test_a_subject_that_changes_folder_runs_there_and_typed_paths_stay_put(moving):
    moving.commit()
    moving.write("till/rate.txt", "3")
    result = moving.run("shrink", "till:Till", "log.jsonl", "--against", "HEAD")
    assert values(result) == CHANGED
    assert result[1]["findings"][0]["location"] == "till/__init__.py:7"
    assert (moving.folder / "test_shrunk.py").exists()


def test_a_subject_that_changes_folder_runs_there_in_every_check_of_a_process(moving, monkeypatch):
    (moving.folder / "till").rename(moving.folder / "moving_till")
    monkeypatch.chdir(moving.folder)
    monkeypatch.syspath_prepend(moving.folder)
    harness = ReplayHarness("moving_till:Till")
    assert harness.check("log.jsonl", harness.record("log.jsonl")) == ()
    assert moving.folder.samefile(os.getcwd())


def test_another_program_runs_in_the_copy_and_the_changed_files_are_named(project):
    with_rates(
        project, "import subprocess, sys\nRATE = int(subprocess.check_output([sys.executable, '-mrate']))"
    )
    project.write("rate.py", "print(2)")
    project.write("gone.txt", "")
    project.commit()
    project.write("rate.py", "print(3)")
    git("mv", "gone.txt", "added.txt", cwd=project.folder)
    result = compare(project)
    assert values(result) == CHANGED
    listed = result[1]["notes"]["changed_files_that_another_program_may_have_read_from_the_working_tree"]
    assert listed == ["added.txt", "gone.txt", "rate.py"]


def test_a_module_in_a_tracked_archive_is_the_revisions(project):
    def pack(rate):
        with zipfile.ZipFile(project.folder / "tables.zip", "w") as archive:
            archive.writestr("table.py", f"RATE = {rate}")

    with_rates(project, "import sys\nsys.path.insert(0, 'tables.zip')\nfrom table import RATE\n")
    pack(2)
    project.commit()
    pack(3)
    result = compare(project)
    assert values(result) == CHANGED
    assert not [topic for topic in result[1]["notes"] if "working_tree" in topic]


def test_the_revision_finds_what_lies_beside_the_checkout(tmp_path):
    Project(tmp_path).write("app-shared/table.py", "BASE = 1\n")
    text = """
        import sys
        from pathlib import Path
        sys.path.append(str(Path(__file__).resolve().parents[2] / "app-shared"))
        from table import BASE
        RATE = BASE * 2
    """
    project = with_rates(Project(tmp_path / "app"), text)
    project.commit()
    project.edit("till/rates.py", "* 2", "* 3")
    result = compare(project)
    assert values(result) == CHANGED
    assert result[1]["notes"]["from_the_working_tree"] == [str(tmp_path.resolve() / "app-shared/table.py")]
    assert (tmp_path / "app-shared/table.py").exists()


def test_a_strict_editable_install_of_another_worktree_leads_to_this_one(tmp_path):
    main = write_till(Project(tmp_path / "main"), "src/")
    main.commit()
    links = main.folder / "build/__editable__.till"
    (links / "till").mkdir(parents=True)
    for name in ("__init__.py", "rates.py"):
        (links / "till" / name).symlink_to(main.folder / "src/till" / name)
    git("worktree", "add", "-q", tmp_path / "feature", cwd=main.folder)
    feature = Project(tmp_path / "feature")
    feature.edit("src/till/rates.py", "2", "3")
    assert values(compare(feature, env={"PYTHONPATH": str(links)})) == CHANGED


def test_a_subject_that_the_change_moves_is_refused_with_a_way_out_that_works(project):
    project.write("till.py", "class Till:\n    def apply(self, event):\n        self.tax = 20\n")
    project.write_log({"name": "sale"})
    project.commit()
    (project.folder / "till.py").rename(project.folder / "counter.py")
    project.edit("counter.py", "20", "30")
    refused = project.run("compare", "counter:Till", "log.jsonl", "--against", "HEAD")
    assert "--old-subject" in error_of(refused)
    arguments = "compare", "counter:Till", "log.jsonl", "--against", "HEAD", "--old-subject", "till:Till"
    assert values(project.run(*arguments)) == CHANGED
