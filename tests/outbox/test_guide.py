from tests.manual.pages import Page
from tests.outbox.optional import import_lazily


def test_the_lazily_example_runs(tmp_path, monkeypatch):
    import_lazily()
    monkeypatch.chdir(tmp_path)
    [example] = Page.at("docs/reference/outboxes.md").blocks("python")
    exec(example, names := {})
    assert [checkpoint.seq for checkpoint in names["fingerprint"].checkpoints] == [-1, 1]
