"""A module or a package of workflows as the subject."""

import importlib
import shutil
import sys

import pytest
from lzreplay_adapters.temporal.adapter import TemporalAdapter
from lzreplay_adapters.temporal.subject import workflows_of

from lzreplay import ReplayHarness, ReplayUsageError
from tests.support import git, lzreplay_json
from tests.temporal.histories import EDGES, HISTORIES, edited_text

SHIP, LABELLED = HISTORIES / "order-ok-ship.json", EDGES / "labelled.json"
SCRIPT = "raise SystemExit('this starts a worker')\n"


def workflow_named(name):
    return (
        f"from temporalio import workflow\n@workflow.defn\nclass {name}:\n"
        "    @workflow.run\n    async def run(self): pass\n"
    )


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    importlib.invalidate_caches()


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Write files under `acme/`, and import the modules named."""

    def make(files, *modules):
        write(tmp_path / "acme", files)
        return [importlib.import_module(name) for name in modules]

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield make
    for name in [name for name in sys.modules if name.partition(".")[0] == "acme"]:
        del sys.modules[name]


def test_a_package_stands_for_the_workflows_in_it_and_below_but_runs_no_script_or_test(package):
    files = {
        "__init__.py": "",
        "one.py": workflow_named("One") + "class Helper(One): pass\n",
        "deep/er/two.py": workflow_named("Two") + "from acme.one import One\n",
        "worker.py": "from acme.one import One\n" + SCRIPT,
        "__main__.py": workflow_named("Main") + SCRIPT,
        "tests/test_one.py": workflow_named("One"),
    }
    [acme] = package(files, "acme")
    assert sorted(cls.__name__ for cls in workflows_of(acme)) == ["One", "Two"]


def test_a_module_brings_the_workflows_that_it_imports_unless_it_has_replaced_them(package):
    old = workflow_named("One") + workflow_named("Two")
    [new] = package(
        {"old.py": old, "new.py": "from acme.old import One as A, Two\n" + workflow_named("One")}, "acme.new"
    )
    assert sorted(f"{cls.__module__}.{cls.__name__}" for cls in workflows_of(new)) == [
        "acme.new.One",
        "acme.old.Two",
    ]


def test_a_file_of_workflows_that_cannot_be_imported_is_named(package):
    package({"one.py": workflow_named("One") + "import no_such_library\n"})
    with pytest.raises(ReplayUsageError, match=r"cannot import acme\.one.*no_such_library"):
        ReplayHarness("acme").record(SHIP)


def test_a_module_with_no_workflow_is_refused(package):
    package({"empty.py": ""})
    with pytest.raises(ReplayUsageError, match=r"acme\.empty has no class with @workflow\.defn"):
        ReplayHarness("acme.empty").record(SHIP)


@pytest.mark.parametrize(
    ("homes", "subject"),
    [(["flows.orders"], "acme.flows.orders"), (["flows.orders", "flows.order_mail"], "acme.flows")],
)
def test_discovery_names_the_narrowest_home_of_all_the_workflows(homes, subject, package):
    files = {f"{home.replace('.', '/')}.py": workflow_named(f"W{at}") for at, home in enumerate(homes)}
    files |= {"api.py": "from acme.flows.orders import W0\n", "test_it.py": workflow_named("Fake")}
    modules = package(files, *(f"acme.{name}" for name in [*homes, "api", "test_it"]))
    assert [(one.name, one.subject) for one in TemporalAdapter.discover(modules)] == [
        ("acme_workflows", subject)
    ]


def test_prove_finds_what_a_file_of_the_package_read_as_it_was_imported(package, monkeypatch):
    monkeypatch.setenv("ACME_REGION", "north")
    reading = ("        return self.tracking", "        self.region = REGION\n        return self.tracking")
    importing = (
        "TIMEOUT = ",
        "with workflow.unsafe.imports_passed_through():\n    from acme.place import REGION\nTIMEOUT = ",
    )
    files = {"flows.py": edited_text("workflows", *reading, *importing)}
    [acme] = package(files | {"place.py": "import os\nREGION = os.environ.get('ACME_REGION')\n"}, "acme")
    harness = ReplayHarness(acme)
    with pytest.raises(Exception, match="region"):
        harness.prove(SHIP)
    assert [(one.label, one.cause) for one in harness.report.findings] == [("region", "environment")]


def test_compare_takes_a_package_that_has_gained_or_lost_workflows(tmp_path):
    def compare(*more):
        return lzreplay_json("compare", "acme", "runs", "--against", "HEAD", *more, cwd=tmp_path)

    write(tmp_path / "acme", {"flows.py": edited_text("workflows"), "retired.py": workflow_named("Retired")})
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the workflows"]):
        git(*command, cwd=tmp_path)
    (tmp_path / "acme/retired.py").unlink()
    write(tmp_path / "acme", {"edges.py": edited_text("edge_workflows")})
    (tmp_path / "runs").mkdir()
    for path in (SHIP, LABELLED):
        shutil.copy(path, tmp_path / "runs")
    code, report = compare()
    assert (code, report["errors"], "not_in_the_revision" in report["notes"]) == (0, [], True)

    (tmp_path / "acme/flows.py").unlink()
    code, report = compare()
    assert (code, "--exclude-type Shipment" in str(report["errors"])) == (2, True)
