import importlib.util
import shutil

import pytest

from lzreplay import ReplayUsageError
from lzreplay.sim import identity_from_sources

FILES = {
    "entry.py": "import json, missing.thing\nfrom identity_shop.orders import Order\n",
    "identity_shop/__init__.py": "",
    "identity_shop/orders.py": "def later():\n    from .tax import rates\n",
    "identity_shop/tax/rates.py": "from .. import orders\nVAT = 20\n",
    "identity_shop/unused.py": "",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / "one" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "one" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "one")
    return tmp_path / "one"


def build(*sources):
    return identity_from_sources(*sources, sut="sut").build


@pytest.mark.parametrize("name", FILES)
def test_a_module_stands_for_what_it_imports_and_a_folder_for_all(project, name):
    module = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location("entry", project / "entry.py")
    )
    before = build(module), build(project)
    (project / name).write_text(FILES[name] + "CHANGED = 1\n")
    assert (build(module) == before[0]) == name.endswith("unused.py")
    assert build(project) != before[1]


def test_the_checkout_and_its_line_endings_do_not_matter(project):
    copy = shutil.copytree(project, project.with_name("two"))
    (copy / "entry.py").write_text(FILES["entry.py"], newline="\r\n")
    assert build(copy) == build(str(project))


def test_an_identity_of_nothing_is_refused(tmp_path):
    for sources in ([], [tmp_path], [tmp_path / "missing.py"], [len]):
        with pytest.raises(ReplayUsageError):
            build(*sources)
