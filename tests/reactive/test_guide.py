from tests.manual.pages import Page
from tests.outbox.optional import import_lazily


def test_the_lazily_example_runs():
    import_lazily()
    [example] = Page.at("docs/reference/reactive.md").blocks("python")
    exec(example, names := {})
    assert len(names["ReplayHarness"](names["quote"]).record(names["log"]).checkpoints) == 3
