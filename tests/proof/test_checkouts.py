"""`compare` in worktrees, hooks, submodules and sparse checkouts, and through symbolic links."""

import os
import shlex
import shutil
import site
import sys

import pytest

from tests.proof.conftest import Project
from tests.proof.test_compare import EDITABLE_FINDER, compare, error_of, values, write_till
from tests.support import git

CHANGED = (1, [("tax", "20", "30")])
READS_A_FILE = "from pathlib import Path\nRATE = int(Path({!r}).resolve().read_text())\n"


@pytest.fixture
def main(tmp_path):
    return Project(tmp_path / "main")


def second_checkout(main, how, folder):
    arguments = ["worktree", "add", "-q"] if how == "worktree" else ["clone", "-q", "."]
    git(*arguments, main.folder / folder, cwd=main.folder)
    return Project((main.folder / folder).resolve())


def link(project, name, target):
    (project.folder / name).unlink(missing_ok=True)
    (project.folder / name).symlink_to(target)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("how", "folder", "install"),
    [
        ("worktree", "../feature", "path"),
        ("worktree", "trees/feature", "finder"),
        ("clone", "../clone", "path"),
    ],
)
def test_the_new_side_is_this_checkout_though_another_is_installed(main, tmp_path, how, folder, install):
    write_till(main, "src/").commit()
    feature, on_path = second_checkout(main, how, folder), main.folder / "src"
    if install == "finder":
        hook = Project(tmp_path / "site")
        hook.write("sitecustomize.py", EDITABLE_FINDER.format(file=str(on_path / "till" / "__init__.py")))
        on_path = hook.folder
    main.edit("src/till/rates.py", "2", "7")
    feature.edit("src/till/rates.py", "2", "3")
    assert values(compare(feature, env={"PYTHONPATH": str(on_path)})) == CHANGED


def test_what_the_subject_imports_is_this_checkouts_too(main):
    write_till(main, "src/").write("checks.py", "from till import Till\n")
    main.commit()
    feature = second_checkout(main, "worktree", "../feature")
    feature.edit("src/till/rates.py", "2", "3")
    arguments = "compare", "checks:Till", "log.jsonl", "--against", "HEAD"
    assert values(feature.run(*arguments, env={"PYTHONPATH": str(main.folder / "src")})) == CHANGED


def test_a_subject_from_an_unrelated_repository_is_compared_with_that_ones_revision(main, tmp_path):
    write_till(main).commit()
    main.edit("till/rates.py", "2", "3")
    logs = Project(tmp_path / "logs")
    logs.write_log({"name": "sale", "payload": 10})
    logs.commit()
    assert values(compare(logs, env={"PYTHONPATH": str(main.folder)})) == CHANGED


def test_an_installed_copy_of_one_package_of_many_is_refused(main, tmp_path):
    write_till(main, "packages/till/src/").write("packages/till/pyproject.toml", "")
    main.write("checks.py", "from till import Till\n")
    main.commit()
    base = tmp_path / "base"
    installed = base / site.getusersitepackages().removeprefix(site.getuserbase()).lstrip("/")
    shutil.copytree(main.folder / "packages/till/src", installed)
    arguments = "compare", "checks:Till", "log.jsonl", "--against", "HEAD"
    result = main.run(*arguments, env={"PYTHONUSERBASE": str(base), "PYTHONPATH": str(installed)})
    assert "pip install -e" in error_of(result)


@pytest.mark.parametrize("linked", ["module", "file", "folder", "absolute"])
def test_a_tracked_link_leads_where_it_led_in_the_revision(main, linked):
    write_till(main)
    for version, rate in [("v1", 2), ("v2", 3)]:
        main.write(f"{version}/rate", str(rate))
        main.write(f"{version}/rates.py", f"RATE = {rate}")
    name, target, read = {
        "module": ("till/rates.py", "../{}/rates.py", None),
        "file": ("rate", "{}/rate", "rate"),
        "folder": ("current", "{}", "current/rate"),
        "absolute": ("current", f"{main.folder}/{{}}", "current/rate"),
    }[linked]
    if read:
        main.write("till/rates.py", READS_A_FILE.format(read))
    link(main, name, target.format("v1"))
    main.commit()
    link(main, name, target.format("v2"))
    main.write("v1/rate", "7")
    assert values(compare(main)) == CHANGED


def test_links_out_of_the_repository_and_into_it_are_no_change(main, tmp_path):
    outside = Project(tmp_path / "outside")
    outside.write("shared/rate", "2")
    outside.write("shared/extras.py", "")
    write_till(main, "src/").write(".gitignore", "local\n")
    main.write("local/fee", "0")
    main.write(
        "src/till/rates.py",
        """
        from pathlib import Path
        from .shared import extras
        HERE = Path(__file__).resolve().parent
        RATE = int((HERE / "shared/rate").read_text()) + int((HERE / "fee").read_text())
        """,
    )
    link(main, "src/till/shared", "../../../outside/shared")
    link(main, "src/till/fee", "../../local/fee")
    main.commit()
    link(outside, "alias", main.folder)
    alias = Project(outside.folder / "alias")
    through_the_link = {"PYTHONPATH": str(alias.folder / "src"), "PWD": str(alias.folder)}
    assert values(compare(alias, env=through_the_link)) == (0, [])
    main.edit("src/till/rates.py", "RATE = ", "RATE = 1 + ")
    assert values(compare(alias, env=through_the_link)) == CHANGED


def test_a_file_that_the_change_adds_is_missing_on_the_old_side(main):
    optional = "try:\n    RATE = int(open('override').read())\nexcept FileNotFoundError:\n    RATE = 2\n"
    write_till(main).write("till/rates.py", optional)
    main.commit()
    main.write("override", "3")
    code, report = compare(main)
    assert (code, report["notes"]["from_the_working_tree"]) == (0, ["override"])
    git("add", "override", cwd=main.folder)
    assert values(compare(main)) == CHANGED


@pytest.mark.parametrize("linked", [False, True])
def test_a_hook_passes_a_harmless_commit_and_stops_a_change(main, linked):
    write_till(Project(main.folder / "backend"))
    main.commit()
    command = f"{shlex.quote(sys.executable)} -P -m lzreplay compare till:Till log.jsonl --against HEAD"
    main.write(".git/hooks/pre-commit", f"#!/bin/sh\ncd backend && {command} > ../../said 2>&1\n")
    os.chmod(main.folder / ".git/hooks/pre-commit", 0o755)
    checkout = second_checkout(main, "worktree", "../feature") if linked else main
    checkout.edit("backend/till/rates.py", "2", "2  # harmless")
    git("commit", "-qam", "Harmless", cwd=checkout.folder)
    checkout.edit("backend/till/rates.py", "2", "3")
    with pytest.raises(Exception, match="non-zero"):
        git("commit", "-qam", "Harmful", cwd=checkout.folder)
    assert "tax differs" in (main.folder.parent / "said").read_text()


def test_a_submodule_is_the_revisions_and_the_repository_is_not_written(main, tmp_path):
    library = Project(tmp_path / "library")
    library.write("rates.py", "RATE = 2\n")
    library.commit()
    write_till(main).write("till/rates.py", "from library.rates import RATE\n")
    main.commit()
    git("-c", "protocol.file.allow=always", "submodule", "-q", "add", "../library", cwd=main.folder)
    main.commit()
    main.edit("library/rates.py", "2", "3")
    Project(main.folder / "library").commit()
    main.write(".git/hooks/post-index-change", "#!/bin/sh\ndate +%N >> .git/hooked\n")
    os.chmod(main.folder / ".git/hooks/post-index-change", 0o755)
    for setting in ("core.splitIndex", "submodule.recurse"):
        git("config", setting, "true", cwd=main.folder)
    git("status", cwd=main.folder)
    before = contents(main.folder)
    assert values(compare(main)) == CHANGED
    assert contents(main.folder) == before


def test_what_a_sparse_checkout_leaves_out_is_missing_on_both_sides(main):
    write_till(main).write("plugins/one", "")
    main.write("till/rates.py", "import glob\nRATE = 2 + len(glob.glob('plugins/*'))\n")
    main.commit()
    git("sparse-checkout", "set", "--sparse-index", "till", cwd=main.folder)
    main.edit("till/rates.py", "2", "3")
    before = contents(main.folder)
    assert values(compare(main)) == CHANGED
    assert contents(main.folder) == before


def test_a_shallow_clone_compares_what_it_has_and_names_what_it_lacks(main, tmp_path):
    write_till(main).commit()
    main.write("README", "")
    main.commit()
    git("clone", "-q", "--depth=1", main.folder.as_uri(), "shallow", cwd=tmp_path)
    shallow = Project(tmp_path / "shallow")
    shallow.edit("till/rates.py", "2", "3")
    assert values(compare(shallow)) == CHANGED
    assert "must fetch it" in error_of(shallow.run("compare", "till:Till", "log.jsonl", "--against", "HEAD^"))
