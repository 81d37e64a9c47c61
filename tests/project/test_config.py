"""The config: how it is found and read, and what a check's name stands for."""

from pathlib import Path

import pytest

from lzreplay._project.config import load_project
from lzreplay.errors import ReplayUsageError
from tests.support import lzreplay

DESIGN = """
[tool.lzreplay]
against = "origin/main"
seeds = 50
timeout = 5

[tool.lzreplay.checks.shop]
subject = "shop.app:Shop"
source = "replay/shop.db"
fingerprint = "replay/shop.lzfp"
ignore = ["viewed_at"]
setup = "django:setup"

[tool.lzreplay.checks.rules]
engine = "shop.rules:engine"
corpus = "replay/corpus"

[tool.lzreplay.checks.relay]
scenario = "shop.simulation:relay"
seeds = 500
"""
SHOP = '[checks.shop]\nsubject = "shop:Shop"\nsource = "shop.db"\n'


@pytest.fixture
def configured(tmp_path):
    def write(text, name="lzreplay.toml"):
        (tmp_path / name).write_text(text)
        return load_project(tmp_path)

    return write


def test_each_kind_of_check_takes_only_the_defaults_that_apply_to_it(configured):
    project = configured(DESIGN, "pyproject.toml")
    shop, rules, relay = map(project.check, project.tables)
    assert (shop.subject, shop.source) == ("shop.app:Shop", "replay/shop.db")
    assert (shop.fingerprint, shop.against, shop.timeout_s) == (Path("replay/shop.lzfp"), "origin/main", 5)
    assert (shop.ignore, shop.setup, shop.options) == (("viewed_at",), "django:setup", {})
    assert (rules.subject, rules.source, rules.against) == ("shop.rules:engine", "replay/corpus", None)
    assert list(map(project.actions, project.tables)) == [["verify", "compare", "prove"], ["corpus"], ["sim"]]
    assert relay.options["seeds"] == 500
    assert "seeds" not in rules.options


def test_the_search_passes_over_a_pyproject_without_a_config(configured, tmp_path):
    configured(SHOP)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "pyproject.toml").write_text("[tool.ruff]\n")
    assert load_project(tmp_path / "inner").root == tmp_path


def test_two_configs_in_one_folder_are_refused(configured):
    configured(SHOP)
    with pytest.raises(ReplayUsageError, match=r"both .*lzreplay\.toml and .*pyproject\.toml"):
        configured(DESIGN, "pyproject.toml")


def test_flags_override_the_file(configured):
    project = configured(f"jobs = 2\n{SHOP}ignore = ['a']\nredact = true")
    check = project.check("shop", ignore=["b"], redact=False, scheduler="tcp://cluster:1")
    assert (check.ignore, check.redact, check.jobs) == (("b",), False, 1)
    assert check.configured.ignore == ("a",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{SHOP}fingerprnt = 'a'", "checks.shop: unknown key 'fingerprnt'. Did you mean 'fingerprint'?"),
        (f"{SHOP}allow-appended = true", "Did you mean 'allow_appended'?"),
        (f"{SHOP}seq_feld = 'n'", "Did you mean 'seq_field'?"),
        (f"agaisnt = 'main'\n{SHOP}", "unknown key 'agaisnt'. Did you mean 'against'?"),
        (SHOP.replace("checks", "check"), "Did you mean 'checks'?"),
        (SHOP.replace("checks", "tool.lzreplay.checks"), "its tables have no prefix"),
        (SHOP.replace("checks.shop", "checks"), "each check is a table of its own"),
        (SHOP.replace("shop]", "'a b']"), "'a b' cannot name a check"),
        (f"source = 'a'\n{SHOP}", "source has no default"),
        (f"{SHOP}seeds = 5", "seeds does not apply to a replay"),
        (f"{SHOP}scenario = 'a:b'", "either subject and source"),
        ("[checks.shop]\nsubject = 'a:b'", "source is missing"),
        (f"{SHOP}redact = 'false'", "checks.shop.redact: this takes true or false"),
        (f"stride = '2'\n{SHOP}", ": stride: this takes a whole number"),
        (f"{SHOP}ignore = [1]", "this takes a list of texts"),
        (f"{SHOP}against = 1.10", "this takes a text"),
        (f"{SHOP}run = []", "nothing would be checked"),
        (f"{SHOP}run = ['verfy']", "Did you mean 'verify'?"),
        (f"{SHOP}run = ['verify', 'prove']", "verify needs `fingerprint`"),
        (f"run = ['compare']\n{SHOP}", "compare needs `against`"),
        (f"{SHOP}against = '${{BASE:-main}}'", "a variable is written ${NAME}"),
        (f"{SHOP}ignore = ['${{HOME}}']", "takes no variable"),
        (f"{SHOP}stride = ", "Invalid value"),
    ],
)
def test_a_fault_in_the_config_names_the_file_and_the_cause(configured, text, message):
    with pytest.raises(ReplayUsageError) as raised:
        project = configured(text)
        project.actions("shop")
        project.check("shop")
    assert "lzreplay.toml: " in str(raised.value)
    assert message in str(raised.value)


def test_an_unset_variable_harms_only_what_needs_it(configured, monkeypatch):
    monkeypatch.setenv("BASE", "")
    monkeypatch.setenv("EVERY", "3")
    project = configured(f"against = '${{BASE}}'\n{SHOP}stride = '${{EVERY}}'\ntable = '$${{EVERY}}'")
    check = project.check("shop", "prove")
    assert (check.stride, check.options) == (3, {"table": "${EVERY}"})
    assert project.check("shop", "compare", against="main").against == "main"
    with pytest.raises(ReplayUsageError, match="against: the variable BASE is empty"):
        project.check("shop", "compare")


def test_a_variable_of_the_wrong_type_is_not_shown(configured, monkeypatch):
    monkeypatch.setenv("EVERY", "hunter2")
    with pytest.raises(ReplayUsageError, match=r"\$\{EVERY\}") as raised:
        configured(f"{SHOP}stride = '${{EVERY}}'").check("shop")
    assert "hunter2" not in str(raised.value)


def test_several_files_are_one_source_in_the_config_and_on_the_command_line(configured, tmp_path):
    (tmp_path / "shop.py").write_text("class Shop:\n    def apply(self, event): self.last = event.payload")
    for seq, name in enumerate(["a.jsonl", "b.jsonl"]):
        (tmp_path / name).write_text(f'{{"seq": {seq}, "name": "sold", "payload": {seq}}}\n')
    configured(
        SHOP.replace('"shop.db"', '["a.jsonl", "b.jsonl"]\nfingerprint = "f"\nvalues = true\nredact = true')
    )
    assert lzreplay("record", "shop", cwd=tmp_path).stdout.startswith("recorded: 2 events")
    assert "last  1\n" not in lzreplay("show", "shop", "--stream", "log", cwd=tmp_path).stdout
    assert "last  1\n" in lzreplay("show", "f", "--stream", "log", cwd=tmp_path).stdout
    assert lzreplay("verify", "shop:Shop", "a.jsonl", "b.jsonl", "f", cwd=tmp_path).returncode == 0
    assert lzreplay("export", "a.jsonl", "b.jsonl", "-o", "both.jsonl", cwd=tmp_path).returncode == 0
    assert (tmp_path / "both.jsonl").read_text().count("sold") == 2
