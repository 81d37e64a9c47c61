"""A branch that changes what its check names: each side runs its own code, and no change slips past."""

import shutil

import pytest

from lzreplay._report.github import annotations, job_summary
from lzreplay._report.junit import junit_xml
from tests.project.test_checking import LOG, TILL, check, table, text
from tests.support import lzreplay
from tests.temporal.histories import TEMPORAL, edited_text

TAXED = TILL + "\n    def tax(self):\n        return self.total // 5\n"
RATE = "import till\ndef install():\n    till.Till.rate = 2\n"
COMPARE = {"against": "main", "run": ["compare"]}


def compared(repository, **flags):
    (result,) = check(repository, **flags).results
    assert result.report.errors == []
    return [(one.kind, one.label) for one in result.report.findings], result.report.notes


def begin(repository, files, **keys):
    config = table("till", **COMPARE, **keys)
    repository.write({"till.py": TAXED, "log.jsonl": LOG, "lzreplay.toml": config, **files})
    repository.commit()


def test_a_moved_setup_is_compared_with_the_revisions_own_in_a_renamed_check_too(repository):
    begin(
        repository,
        {"till.py": TILL.replace("payload", "payload * self.rate"), "a.py": RATE},
        setup="a:install",
    )
    (repository.folder / "a.py").unlink()
    config = table("register", **COMPARE, setup="b:install")
    repository.write({"b.py": RATE.replace("2", "3"), "lzreplay.toml": config})
    findings, notes = compared(repository)
    assert findings == [("value", "total")]
    assert notes["named_otherwise_in_the_revision"] == {"setup = a:install"}


def test_a_flag_holds_for_both_sides_and_the_revision_does_without_what_it_lacks(repository):
    begin(repository, {})
    repository.write({"b.py": RATE})
    findings, notes = compared(repository, setup="b:install")
    assert (findings, notes["lacking_in_the_revision"]) == ([], {"b:install"})


@pytest.mark.parametrize(("before", "after"), [(["tax"], []), ([], ["tax"])])
def test_what_either_config_observes_is_compared(repository, before, after):
    begin(repository, {}, observe=before)
    config = table("till", **COMPARE, observe=after)
    repository.write({"till.py": TAXED.replace("// 5", "// 2"), "lzreplay.toml": config})
    assert compared(repository)[0] == [("value", "tax")]


def test_an_old_subject_that_stays_in_the_config_is_not_used_after_the_merge(repository):
    legacy = TILL.replace("+=", "-=")
    begin(repository, {"legacy.py": legacy}, old_subject="legacy:Till")
    repository.write({"till.py": legacy})
    assert compared(repository)[0] == [("value", "total")]


def test_each_way_in_which_a_branch_weakens_the_config_is_named(repository):
    begin(repository, {"other.jsonl": LOG})
    with (repository.folder / "lzreplay.toml").open("a") as config:
        config.write(table("second", "till:Other"))
    repository.commit()
    repository.git("checkout", "-q", "-b", "weaker")
    weaker = table("till", source="other.jsonl", run=["verify"], fingerprint="a.lzfp", against="HEAD")
    repository.write({"lzreplay.toml": weaker + 'ignore = ["tax"]\n'})
    repository.commit()
    assert lzreplay("record", "till", cwd=repository.folder).returncode == 0
    outcome = check(repository)
    assert outcome.passed
    assert outcome.results[0].report.notes["config_changes"] == {
        'against is "HEAD" (was "main")',
        'run is ["verify"] (was ["compare"])',
        'source is "other.jsonl" (was "log.jsonl")',
        'ignore is ["tax"] (was not set)',
        'fingerprint is "a.lzfp" (was not set)',
        "the check second is dropped",
    }
    for output in (text(outcome), job_summary(outcome), junit_xml(outcome).decode(), *annotations(outcome)):
        assert "the check second is dropped" in output
    assert annotations(outcome)[0].startswith("::warning")


def test_a_branch_moves_a_converter_and_adds_an_interceptor_and_a_query(repository):
    def config(**keys):
        return table("flows", "flows", source="order.json", **COMPARE, **keys)

    converter = "from temporalio.converter import default\n"
    flows = edited_text("charge_workflows")
    shutil.copy(TEMPORAL / "charges/order.json", repository.folder)
    repository.write(
        {"flows.py": flows, "a.py": converter, "lzreplay.toml": config(data_converter="a:default")}
    )
    repository.commit()
    (repository.folder / "a.py").unlink()
    query = "    @workflow.query\n    def where(self):\n        return self.status\n\n    @workflow.run"
    repository.write(
        {
            "flows.py": flows.replace("    @workflow.run", query, 1),
            "b.py": converter + "from temporalio.worker import Interceptor\n",
            "lzreplay.toml": config(
                data_converter="b:default", interceptor=["b:Interceptor"], observe_query=["where"]
            ),
        }
    )
    findings, notes = compared(repository, allow_new=True)
    assert (findings, notes["added"]) == ([], {"Order:query.where"})
    assert notes["named_otherwise_in_the_revision"] == {"data_converter = a:default", "interceptor = nothing"}
