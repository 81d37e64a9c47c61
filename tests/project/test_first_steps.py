"""What a new user meets between `init` and the first run in CI."""

import tomllib

import pytest

from lzreplay._actions.record import Record
from lzreplay._base.revisions import GitRefused, merge_base
from lzreplay._project.config import load_project
from lzreplay._project.init import init_project
from lzreplay._project.results import result_of
from lzreplay.errors import ReplayUsageError
from tests.project.test_checking import LOG, TILL, check, table
from tests.support import lzreplay, lzreplay_json, python

GYM = """
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate
from eventsourcing.system import ProcessApplication, System

class Visit(Aggregate):
    def __init__(self, minutes):
        self.minutes = minutes

class Bill(Aggregate):
    def __init__(self, cents):
        self.cents = cents

class Members(Application):
    pass

class Billing(ProcessApplication):
    def policy(self, domain_event, processing_event):
        processing_event.collect_events(Bill(800 if domain_event.minutes >= 60 else 500))

system = System([[Members, Billing]])
"""
FILL = """
import os
from gym import *
os.makedirs("logs")
def save(cls, file, *aggregates):
    cls({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": file}).save(*aggregates)
save(Members, "real.db", Visit(25), Visit(95))
save(Members, "logs/edge.db", Visit(60))
save(Billing, "bills.db", Bill(1))
"""


def test_a_followers_sample_joins_the_leaders_other_stores(repository):
    config = table("members", "gym:Members", source="logs") + table(
        "billing", "gym:Billing", source="bills.db"
    )
    config += table("followers", "gym:system", source="logs", fingerprint="followers.lzfp")
    repository.write({"gym.py": GYM, "lzreplay.toml": config})
    python("-c", FILL, cwd=repository.folder)
    for command in (["sample", "followers", "--from", "real.db"], ["record", "followers"]):
        assert lzreplay(*command, cwd=repository.folder).returncode == 0
    repository.commit()
    repository.edit("gym.py", ">= 60", "> 60")
    members, billing, followers = (
        one.report for one in check(repository, run=["compare"], against="main").results
    )
    assert {finding.stream for finding in followers.findings} == {"edge"}
    assert (members.streams, members.notes["followers_samples"]) == (1, {"sample-followers.db"})
    assert billing.passed and "policy_not_run" not in billing.notes
    assert not [topic for topic in {*billing.notes, *followers.notes} if "unshown" in topic]
    assert (
        "policy_not_run"
        in lzreplay_json("record", "billing", "-o", "b.lzfp", cwd=repository.folder)[1]["notes"]
    )


def test_a_check_without_a_revision_says_so_and_the_template_has_one(repository):
    repository.write({"till.py": TILL, "log.jsonl": LOG})
    with pytest.raises(ReplayUsageError) as refusal:
        init_project(repository.folder)
    template = str(refusal.value).split("\n\n")[1]
    assert tomllib.loads(template)["checks"]["stock"]["against"] == "main"
    gone = {"source": "none.jsonl"}
    repository.write({"lzreplay.toml": table("till", **gone) + table("chosen", run=["prove"], **gone)})
    assert [one.report.notes.get("no_against") for one in check(repository).results] == [{"till"}, None]


def test_a_branch_that_only_a_remote_has_is_found_as_checkout_finds_it(repository):
    repository.commit()
    first = merge_base("HEAD", repository.folder)
    repository.commit()
    for remote, commit in [("origin", first), ("fork", "HEAD")]:
        repository.git("remote", "add", remote, ".")
        repository.git("update-ref", f"refs/remotes/{remote}/release/1", commit)
        if remote == "origin":
            assert merge_base("release/1", repository.folder) == first
    with pytest.raises(GitRefused, match="Name fork/release/1 or origin/release/1"):
        merge_base("release/1", repository.folder)
    repository.git("config", "checkout.defaultRemote", "origin")
    assert merge_base("release/1", repository.folder) == first
    repository.git("branch", "release/1")
    assert merge_base("release/1", repository.folder) != first


def test_record_names_ignored_files_and_the_keys_that_the_config_lacks(repository):
    config = table("till", "cash_till:Till", source="log.csv", fingerprint="till.lzfp")
    repository.write({"cash_till.py": TILL, "log.csv": "type,payload\nsold,5\n", "lzreplay.toml": config})
    project = load_project(repository.folder)

    def record(**flags):
        with project.entered():
            return result_of(project.check("till", **flags), Record(overwrite=True)).report

    assert record().notes == {"config_keys": {"name_field"}}
    repository.write({".gitignore": "*.csv\n*.lzfp\n"})
    notes = record(name_field="type").notes
    assert (notes["config_keys"], notes["ignored_by_git"]) == ({"name_field"}, {"log.csv", "till.lzfp"})
    repository.git("add", "--force", "log.csv", "till.lzfp")
    assert "ignored_by_git" not in record(name_field="type").notes
    (repository.folder / "log.csv").unlink()
    assert [*record().next_steps.values()] == ["lzreplay sample till --from STORE"]


def test_a_renamed_label_is_offered_a_rename_that_clears_the_check(repository):
    config = table("till", fingerprint="till.lzfp")
    repository.write({"till.py": TILL, "log.jsonl": LOG, "lzreplay.toml": config})
    lzreplay("record", "till", cwd=repository.folder)
    repository.edit("till.py", "total", "takings")
    command = "accept till --why REASON --rename total=takings"
    assert f"  lzreplay {command}" in lzreplay("verify", "till", cwd=repository.folder).stdout.splitlines()
    assert lzreplay(*command.split(), cwd=repository.folder).returncode == 0
    assert lzreplay("verify", "till", cwd=repository.folder).returncode == 0
