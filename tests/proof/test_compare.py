import os
import py_compile
import shutil
import site
import sqlite3
from contextlib import closing

import pytest

from tests.shop import APP, copy_shop, fill_store, mutate, stream_of
from tests.support import git, lzreplay, suggested

TILL = """
    from till.rates import RATE

    class Till:
        def apply(self, event):
            self.tax = event.payload * RATE
"""
EDITABLE_FINDER = """
    import sys
    from importlib.util import spec_from_file_location

    class Finder:
        def find_spec(name, path, target=None):
            return spec_from_file_location(name, {file!r}) if name == "till" else None

    sys.meta_path.append(Finder)
"""


def write_till(project, under=""):
    project.write(f"{under}till/__init__.py", TILL)
    project.write(f"{under}till/rates.py", "RATE = 2\n")
    project.write_log({"name": "sale", "payload": 10})
    return project


def compare(project, *more, **options):
    return project.run("compare", "till:Till", "log.jsonl", "--against", "HEAD", *more, **options)


def values(result):
    code, report = result
    return code, [(one["path"], one["expected"], one["actual"]) for one in report["findings"]]


def error_of(result):
    code, report = result
    assert code == 2
    return report["errors"][0]["message"]


@pytest.fixture
def shop(project):
    fill_store(copy_shop(project.folder), orders=2)
    project.commit("shop")
    return project


def test_rounding_shows_both_values_and_leaves_the_checkout_alone(shop):
    shop.write("shop/__init__.py", "# stashed\n")
    git("stash", "-q", cwd=shop.folder)
    shop.write("shop/__init__.py", "# staged\n")
    git("add", "shop", cwd=shop.folder)
    mutate(shop.folder, "rounding")

    def checkout():
        files = {path: path.read_bytes() for path in shop.folder.rglob("*") if path.is_file()}
        return {path: content for path, content in files.items() if not path.name.startswith("shop.db-")}

    before = checkout()
    code, report = shop.run(
        "compare",
        APP,
        "shop.db",
        "--against",
        "HEAD",
        env={"PYTHONDONTWRITEBYTECODE": ""},
    )
    first = next(one for one in report["findings"] if one["stream"] == stream_of("Order SO-0"))
    assert (code, first["seq"], first["path"], first["location"]) == (1, 4, "tax", "shop/domain.py:45")
    assert (first["expected"], first["actual"]) == ("Decimal('0.52')", "Decimal('0.53')")
    assert checkout() == before


def test_a_moved_module_and_a_declared_rename_are_no_change(shop):
    mutate(shop.folder, "moved_module", "renamed_value_class")
    arguments = "compare", APP, "shop.db", "--against", "HEAD"
    assert shop.run(*arguments)[0] == 1
    assert values(shop.run(*arguments, "--rename", "Money=Amount")) == (0, [])


def test_a_renamed_label_is_compared_with_its_old_self(project):
    write_till(project).commit()
    project.edit("till/__init__.py", "self.tax = event.payload", "self.vat = 1 + event.payload")
    assert values(compare(project, "--rename", "tax=vat")) == (1, [("vat", "20", "21")])


@pytest.mark.parametrize("install", ["path", "finder"])
def test_the_old_side_gets_the_old_code_of_an_editable_install(project, install, tmp_path_factory):
    write_till(project, "lib/python/").commit()
    project.edit("lib/python/till/rates.py", "2", "3")
    on_path = project.folder / "lib" / "python"
    if install == "finder":
        hook = type(project)(tmp_path_factory.mktemp("site"))
        hook.write("sitecustomize.py", EDITABLE_FINDER.format(file=str(on_path / "till" / "__init__.py")))
        on_path = hook.folder
    assert values(compare(project, env={"PYTHONPATH": str(on_path)})) == (1, [("tax", "20", "30")])


def test_an_installed_copy_is_refused(project, tmp_path_factory):
    write_till(project, "src/").commit()
    base = tmp_path_factory.mktemp("base")
    installed = base / site.getusersitepackages().removeprefix(site.getuserbase()).lstrip("/")
    shutil.copytree(project.folder / "src", installed)
    result = compare(project, env={"PYTHONUSERBASE": str(base), "PYTHONPATH": str(installed)})
    assert "pip install -e" in error_of(result)


def test_data_files_are_the_revisions_and_built_files_the_working_trees(project):
    write_till(project)
    project.write(
        "till/rates.py",
        "from pathlib import Path\nfrom . import built\nRATE = int(Path('rate').read_text())\n",
    )
    project.write("till/built.py", "")
    project.write(".gitignore", "built.py\n")
    project.write("rate", "2")
    project.commit()
    project.write("rate", "3")
    # The source is the working tree's on both sides, though the revision has another.
    project.write_log({"name": "sale", "payload": 100})
    result = compare(project)
    assert values(result) == (1, [("tax", "200", "300")])
    assert result[1]["notes"]["from_the_working_tree"] == ["till/built.py"]


READS_FILES = """
    import glob, importlib.util, os, runpy, sqlite3
    from pathlib import Path

    class Till:
        def apply(self, event):
            self.listed = glob.glob("rules/*")
            self.added, self.removed = os.path.exists("rules/new"), Path("rules/old").is_file()
            self.queried = sqlite3.connect("rates.db").execute("PRAGMA user_version").fetchone()[0]
            self.run = runpy.run_path("plugin.py")["RATE"]
            spec = importlib.util.spec_from_file_location("plugin", "plugin.py")
            spec.loader.exec_module(plugin := importlib.util.module_from_spec(spec))
            self.loaded = plugin.RATE
            self.ignored = (Path(__file__).parent / "rules" / "local").read_text()
            self.untracked = Path("local.ini").resolve().read_text()
            os.makedirs("out", exist_ok=True)
            Path("out/audit").write_text("")
            self.written = os.listdir("out")
"""


def test_the_old_side_finds_the_revisions_files_however_it_looks(project):
    def set_rate(rate):
        project.write("plugin.py", f"RATE = {rate}")
        with closing(sqlite3.connect(project.folder / "rates.db")) as database:
            database.execute(f"PRAGMA user_version = {rate}")

    write_till(project).write("till.py", READS_FILES)
    shutil.rmtree(project.folder / "till")
    for name, text in {".gitignore": "local", "rules/old": "", "rules/local": "mine"}.items():
        project.write(name, text)
    set_rate(2)
    project.commit()
    set_rate(3)
    project.write("out/audit", "")
    project.write("local.ini", "mine")
    (project.folder / "rules/old").rename(project.folder / "rules/new")
    assert sorted(values(compare(project))[1]) == [
        ("added", "False", "True"),
        ("listed[1]", "'rules/old'", "'rules/new'"),
        ("loaded", "2", "3"),
        ("queried", "2", "3"),
        ("removed", "True", "False"),
        ("run", "2", "3"),
    ]


WRITES_FILES = """
    import os, sqlite3
    from pathlib import Path

    class Till:
        def apply(self, event):
            for name in ("tracked.db", "untracked.db", "journal"):
                if os.path.exists(name):
                    os.remove(name)
            for name in ("tracked.db", "untracked.db"):
                sqlite3.connect(name).execute("CREATE TABLE sales (amount)")
            with open("journal", "a") as journal:
                journal.write("sale")
            Path("total.tmp").write_text("new")
            os.replace("total.tmp", "total")
            self.read_back = Path("journal").read_text(), Path("total").read_text()
"""


def test_files_that_the_subject_makes_for_itself_are_no_change(project):
    write_till(project).write("till/__init__.py", WRITES_FILES)
    project.write("total", "old")
    project.write("tracked.db", "old")
    project.commit()
    project.write("untracked.db", "left over")
    project.write("journal", "left over")
    assert values(compare(project)) == (0, [])


HOLDS_ITS_FOLDER = """
    from pathlib import Path

    class Till:
        def apply(self, event):
            self.folder = Path(__file__).resolve().parent
            self.tax = event.payload * int((self.folder / "rate").read_text())
"""


def test_a_path_of_the_code_in_the_state_is_no_change_and_hides_none(project):
    write_till(project).write("till/__init__.py", HOLDS_ITS_FOLDER)
    project.write("till/rate", "2")
    project.commit()
    project.write("till/rate", "3")
    assert values(compare(project)) == (1, [("tax", "20", "30")])
    project.write("till/rate", "2")
    assert project.run("shrink", "till:Till", "log.jsonl", "--against", "HEAD")[0] == 0


def test_a_changed_file_that_a_c_library_opens_for_itself_is_named(project):
    attaching = """
        import os, sqlite3
        database = sqlite3.connect(":memory:")
        database.execute("ATTACH 'rates.db' AS rates")
        RATE = database.execute("PRAGMA rates.user_version").fetchone()[0]
        RATE += int(os.read(os.open("fee.txt", os.O_RDONLY), 9))
    """

    def set_rate(rate):
        with closing(sqlite3.connect(project.folder / "rates.db")) as database:
            database.execute(f"PRAGMA user_version = {rate}")

    write_till(project).write("till/rates.py", attaching)
    project.write("fee.txt", "0")
    set_rate(2)
    project.commit()
    set_rate(3)
    project.write("fee.txt", "1")
    result = compare(project)
    assert values(result) == (1, [("tax", "20", "40")])
    assert result[1]["notes"]["changed_files_that_a_library_may_have_read_from_the_working_tree"] == [
        "rates.db"
    ]


def test_stale_bytecode_does_not_hide_an_edit(project):
    write_till(project).commit()
    rates = project.folder / "till" / "rates.py"
    py_compile.compile(rates, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    before = rates.stat()
    project.edit("till/rates.py", "2", "3")
    os.utime(rates, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert values(compare(project)) == (1, [("tax", "20", "30")])


def test_a_subject_that_the_revision_lacks_is_an_error(project):
    write_till(project).commit("log.jsonl")
    assert "HEAD has no till/__init__.py" in error_of(compare(project))


def test_an_unknown_revision_is_an_error(project):
    write_till(project).commit()
    assert "no revision 'nope'" in error_of(
        project.run("compare", "till:Till", "log.jsonl", "--against", "nope")
    )


def test_an_exception_on_either_side_is_a_finding(project):
    write_till(project).commit()
    project.edit("till/rates.py", "2", "None")
    (new,) = compare(project)[1]["findings"]
    project.commit()
    project.edit("till/rates.py", "None", "2")
    (old,) = compare(project)[1]["findings"]
    assert (new["kind"], new["location"], new["detail"]) == ("raised", "till/__init__.py:5", None)
    assert (old["kind"], old["location"]) == ("raised", "till/__init__.py:5")
    assert "only under HEAD" in old["detail"]


REFUSES_REFUNDS = """
    class Till:
        def apply(self, event):
            if event.name == "refund":
                raise ValueError(f"{self} takes no refunds, see {__file__}")
            self.tax = event.payload * 2
"""


def write_two_tills(project):
    project.write("till.py", REFUSES_REFUNDS)
    sales = [("a", "sale"), ("a", "refund"), ("a", "sale"), ("b", "sale")]
    project.write_log(*({"stream": stream, "name": name, "payload": 10} for stream, name in sales))
    project.commit()


BY_STREAM = ("--stream-field", "stream")


def test_a_fault_of_both_sides_is_listed_and_hides_no_change_before_it(project):
    write_two_tills(project)
    project.edit("till.py", "class", "# The lines move.\nclass")
    code, report = compare(project, *BY_STREAM)
    assert (code, report["events"], report["unchecked"]["events"]) == (0, 2, 2)
    (listed,) = report["notes"]["faults_under_both_versions"]
    assert listed == "the replay raised on refund (stream a, seq 1, till.py:5)"
    project.edit("till.py", "* 2", "* 3")
    assert values(compare(project, *BY_STREAM, "--stream", "a")) == (1, [("tax", "20", "30")])


def test_nothing_was_checked_if_every_stream_has_a_fault_of_both_sides(project):
    write_two_tills(project)
    arguments = "till:Till", "log.jsonl", "--against", "HEAD", *BY_STREAM, "--stream", "a"
    done = lzreplay("compare", *arguments, cwd=project.folder)
    assert (done.returncode, "nothing was checked" in done.stderr) == (2, True)
    assert "takes no refunds" in project.run(*suggested(done.stderr, "prove"))[1]["findings"][0]["actual"]
    assert "nothing was checked" in error_of(project.run("shrink", *arguments))


def test_a_fault_that_changes_is_a_finding(project):
    write_two_tills(project)
    project.edit("till.py", "takes no refunds", "is broken")
    code, report = compare(project, *BY_STREAM)
    assert (code, [one["detail"] for one in report["findings"]]) == (
        1,
        ["under HEAD it goes wrong in another way"],
    )


def test_a_stale_snapshot_fails_only_the_change_that_makes_it_stale(shop):
    arguments = "compare", APP, "shop.db", "--against", "HEAD"
    mutate(shop.folder, "rounding")
    assert "snapshot" in {one["kind"] for one in shop.run(*arguments)[1]["findings"]}
    shop.commit("shop")
    code, report = shop.run(*arguments)
    assert code == 0
    assert all("stored snapshot" in one for one in report["notes"]["faults_under_both_versions"])


def test_what_a_library_reads_for_itself_is_not_listed(project):
    write_till(project).write(
        "till/rates.py", "import pydantic\nclass Rate(pydantic.BaseModel):\n    rate: int\nRATE = 2\n"
    )
    project.commit()
    code, report = compare(project)
    assert (code, report["notes"]) == (0, {})


def test_a_hidden_input_of_both_sides_is_listed_and_is_no_change(project):
    write_till(project)
    project.edit("till/__init__.py", "event.payload * RATE", "__import__('random').random()")
    project.commit()
    project.edit("till/__init__.py", "class", "# The lines move.\nclass")
    code, report = compare(project)
    assert (code, report["notes"]["not_varied"]) == (0, ["randomness (till/__init__.py:6)"])


TILL_WITH_A_TOTAL = """
    class Till:
        def __init__(self):
            self.prices = []

        def apply(self, event):
            self.prices.append(event.payload)

        @property
        def total(self):
            return {"cents": sum(self.prices), "items": len(self.prices)}
"""


def test_a_property_is_compared_and_shrinks_to_a_test_that_compares(project):
    project.write("till.py", TILL_WITH_A_TOTAL)
    project.write_log(*({"name": "added", "payload": cents} for cents in (5, 7, 9)))
    project.commit()
    project.edit("till.py", "sum(self.prices)", "max(self.prices)")
    assert values(compare(project)) == (1, [("total['cents']", "21", "9")])
    assert compare(project, "--ignore", "total.cents")[0] == 0
    code, report = project.run("shrink", "till:Till", "log.jsonl", "--against", "HEAD")
    assert (code, len(report["kept"]["log"]), report["fingerprint"]) == (1, 2, None)
    assert "compare" in (project.folder / report["test"]).read_text()
