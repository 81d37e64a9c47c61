import re
import subprocess
import tomllib

from tests.manual.pages import PAGES, Page
from tests.support import ROOT

README = Page.at("README.md")
CI = (ROOT / ".ci" / "run").read_text()


def test_ci_runs_what_the_set_up_commands_run():
    def last_step(target):
        plan = subprocess.check_output(["make", "--dry-run", "--silent", target], cwd=ROOT, text=True)
        return plan.splitlines()[-1]

    (block,) = README.blocks("sh")
    assert re.findall(r"^make (\w+)", block, re.M) == ["demo", "test"]
    assert last_step("demo").endswith("/bin/lzreplay demo")
    assert "/bin/pytest " in last_step("test")
    assert "make test " in CI and ".ci/packaging " in CI
    assert "/bin/lzreplay demo" in (ROOT / ".ci" / "packaging").read_text()


def test_the_supported_versions_are_current():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    section = README.text.partition("## Supported versions")[2].partition("\n## ")[0]
    groups = {"": project["dependencies"], **project["optional-dependencies"]}
    del groups["test"], groups["lint"]
    rows = re.findall(r"^\| [^|]+ \|(?: `(\w+)`)? \| (`.*`) \|$", section, re.M)
    listed = {(extra, library) for extra, cell in rows for library in re.findall("`(.+?)`", cell)}
    assert listed == {(extra, library) for extra, group in groups.items() for library in group}

    lowest, newest = project["requires-python"].removeprefix(">="), re.search("NEWEST_PYTHON=(.*)", CI)[1]
    assert set(re.findall(r"Python (\S+) or newer", README.text)) == {lowest}
    assert f"the whole suite on Python {newest}," in section


def test_every_page_is_listed():
    unlisted = [page for page in PAGES if f"]({page.relative_to(ROOT).as_posix()})" not in README.text]
    assert unlisted == [ROOT / "README.md"]
