"""Which code is the user's: an installed subject is, and an adapter is not."""

import site

import pytest

from tests.proof.conftest import Project

TILL = """
    import os

    class Till:
        def apply(self, event):
            self.tax = {}
"""
ADAPTER = """
    import os

    from lzreplay.adapter import Adapter

    class Idle(Adapter):
        pass

    def rate():
        return int(os.environ.get("TILL_RATE", "2")) // {}
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write_log({"name": "sale"})
    return project


def locations(project, command, subject, **options):
    output = ["-o", "till.lzfp"] if command == "record" else []
    code, report = project.run(command, subject, "log.jsonl", *output, **options)
    return code, [one["location"] for one in report["findings"]]


def install_adapter(project, module):
    project.write("site/idle-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: idle\nVersion: 1\n")
    project.write("site/idle-1.dist-info/entry_points.txt", f"[lzreplay.adapters]\nidle = {module}:Idle\n")
    return {"PYTHONPATH": f"{project.folder / 'site'}:{project.folder}"}


@pytest.mark.parametrize(("command", "tax"), [("record", "1 // 0"), ("prove", "os.getenv('TILL_RATE')")])
def test_an_installed_subject_gets_its_lines_named(project, command, tax):
    folder = "base" + site.getusersitepackages().removeprefix(site.getuserbase())
    project.write(f"{folder}/till/__init__.py", TILL.format(tax))
    env = {"PYTHONUSERBASE": str(project.folder / "base"), "PYTHONPATH": str(project.folder / folder)}
    assert locations(project, command, "till:Till", env=env) == (1, [f"{folder}/till/__init__.py:5"])


def test_an_adapter_that_is_not_installed_is_not_the_users_code(project):
    project.write("idle/__init__.py", "from idle.inner import Idle, rate\n")
    project.write("idle/inner.py", ADAPTER.format(0))
    project.write("till.py", TILL.format("__import__('idle').rate()"))
    assert locations(project, "record", "till:Till", env=install_adapter(project, "idle")) == (
        1,
        ["till.py:5"],
    )


@pytest.mark.parametrize(
    ("command", "tax", "line"),
    [
        ("record", "__import__('shop.idle').idle.rate()", "shop/idle.py:9"),
        ("prove", "os.getenv('TILL_RATE')", "shop/till.py:5"),
    ],
)
def test_a_package_that_holds_an_adapter_and_the_subject_gets_its_lines_named(project, command, tax, line):
    project.write("shop/__init__.py", "")
    project.write("shop/idle.py", ADAPTER.format(0))
    project.write("shop/till.py", TILL.format(tax))
    env = install_adapter(project, "shop.idle")
    assert locations(project, command, "shop.till:Till", env=env) == (1, [line])
