import yaml

from tests.manual.pages import Page


def test_the_workflow_runs_the_command_that_the_guide_shows():
    guide = Page.at("docs/guides/ci.md")
    (workflow,) = guide.blocks("yaml")
    checkout, _, check = yaml.safe_load(workflow)
    assert checkout["with"] == {"fetch-depth": 0}
    assert guide.blocks("console")[-1].startswith(f"$ {check['run']}\n")
