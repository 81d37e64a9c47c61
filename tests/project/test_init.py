"""`lzreplay init`: what it finds, what it leaves alone, and what it writes."""

import tomllib

import pytest

from lzreplay._base.revisions import default_branch
from lzreplay._project.config import load_project
from lzreplay._project.init import init_project
from lzreplay.errors import ReplayUsageError

SHOP = "from eventsourcing.application import Application\nclass Shop(Application): pass\n"
FLOW = """
from temporalio import workflow

@workflow.defn
class Order:
    @workflow.run
    async def run(self): ...
"""
TELLS = SHOP.replace("Shop", "Stray") + "print('imported', __name__)\n"


def test_it_imports_only_what_may_hold_a_subject_and_touches_no_store(repository, capfd):
    store = "{'PERSISTENCE_MODULE': 'eventsourcing.sqlite', 'SQLITE_DBNAME': 'live.db'}"
    strays = ["seed.py", "tests/helpers.py", "scripts/fill.py", "env/lib.py", "src/shop/migrations/first.py"]
    repository.write(dict.fromkeys([*strays, "src/shop/__main__.py", "src/shop/test_app.py"], TELLS))
    repository.write(
        {
            "env/pyvenv.cfg": "",
            "src/shop/__init__.py": "",
            "src/shop/app.py": f"{SHOP}app = Shop({store})\n",
            "src/shop/outlet.py": "from shop.base import Base\nclass Outlet(Base): pass\n",
            "src/shop/base.py": SHOP.replace("Shop", "Base"),
            "src/shop/views.py": "class View: pass\nprint('imported', __name__)\n",
            "src/shop/broken.py": f"import no_such_library\n{SHOP}",
        }
    )
    before = set(repository.folder.rglob("*"))
    done = init_project(repository.folder / "src")
    subjects = {name: table["subject"] for name, table in done.added.items()}
    assert subjects == {"shop": "shop.app:Shop", "outlet": "shop.outlet:Outlet"}
    assert "imported" not in capfd.readouterr().err
    assert set(repository.folder.rglob("*")) - before == {repository.folder / "lzreplay.toml"}
    assert "script" in done.passed_over["seed.py"]
    assert "no_such_library" in done.passed_over["shop.broken"]
    assert "pytest .. --lzreplay-capture ../replay" in dict(done.next_steps).values()


@pytest.mark.parametrize(
    "earlier",
    [
        b'\xef\xbb\xbf# caf\xc3\xa9\r\n[project]\r\nname = "shop"  # no line end follows',
        b'[tool.lzreplay] # x\njobs = 2\n[tool.lzreplay.checks.own]\nsubject = "a:B"\nsource = "c"\n[z]\n',
    ],
)
def test_it_only_adds_to_the_file_and_only_once(repository, earlier):
    repository.write({"shop.py": SHOP})
    file = repository.folder / "pyproject.toml"
    file.write_bytes(earlier)
    init_project(repository.folder)
    written = file.read_bytes()
    assert written.startswith(earlier)
    assert written.count(b"\r\n") == (written.count(b"\n") if b"\r\n" in earlier else 0)
    project = load_project(repository.folder)
    shop = project.check("shop")
    assert (shop.subject, shop.source, shop.against) == ("shop:Shop", "replay/shop", "main")
    assert "own" not in project.tables or project.check("own").against is None
    assert not init_project(repository.folder).added
    assert file.read_bytes() == written


def test_it_writes_nothing_where_it_cannot_add_or_finds_nothing(repository):
    with pytest.raises(ReplayUsageError, match="no application or workflow was found") as raised:
        init_project(repository.folder)
    assert tomllib.loads(str(raised.value).partition("\n\n")[2])["checks"]
    assert not (repository.folder / "lzreplay.toml").exists()

    repository.write({"shop.py": SHOP, "lzreplay.toml": "checks = {}\n"})
    with pytest.raises(ReplayUsageError, match="Add this by hand"):
        init_project(repository.folder)
    assert (repository.folder / "lzreplay.toml").read_text() == "checks = {}\n"


def test_the_default_branch_is_the_remotes_whatever_is_checked_out(repository, tmp_path_factory):
    repository.commit()
    repository.git("checkout", "-q", "-b", "live")
    assert default_branch(repository.folder) == "main"
    clone = tmp_path_factory.mktemp("clone")
    repository.git("clone", "-q", "--origin", "upstream", ".", str(clone))
    repository.git("-C", str(clone), "checkout", "-q", "-b", "feature")
    assert default_branch(clone) == "upstream/live"
    assert default_branch(tmp_path_factory.mktemp("no_repository")) is None


@pytest.mark.parametrize("subject", ["acme.flows", "acme.flows:Order", "acme.worker:ALL"])
def test_it_lists_the_workflows_that_the_check_of_their_package_leaves_out(repository, subject):
    repository.write(
        {
            "acme/flows.py": FLOW,
            "acme/billing.py": FLOW.replace("Order", "Invoice"),
            "acme/worker.py": "from acme.flows import Order\nALL = [Order]",
            "lzreplay.toml": f"[checks.acme_workflows]\nsubject = '{subject}'\nsource = 'runs'\n",
        }
    )
    done = init_project(repository.folder)
    assert (done.added, done.unchecked) == ({}, {"acme": ["acme.billing:Invoice"]})


@pytest.mark.parametrize("config", ["", 'setup = "boot:start"\n'])
def test_a_django_project_is_set_up_before_its_modules_are_imported(repository, monkeypatch, config):
    repository.write(
        {
            "lzreplay.toml": config,
            "boot.py": "from django import setup as start\n",
            "site_settings.py": "INSTALLED_APPS = ['shop']\n",
            "shop/__init__.py": "",
            "shop/models.py": "from django.db import models\nclass Row(models.Model): pass\n",
            "shop/app.py": f"from shop.models import Row\n{SHOP}",
        }
    )
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "site_settings")
    done = init_project(repository.folder)
    assert (done.added["shop"].get("setup"), done.passed_over) == (None if config else "django:setup", {})
