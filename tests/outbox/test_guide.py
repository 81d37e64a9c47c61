from tests.guides import Guide, copy_example
from tests.outbox.optional import import_lazily

GUIDE = Guide("docs/reference/outboxes.md")


def test_the_commands_print_what_the_guide_shows(tmp_path):
    GUIDE.follow(copy_example("outbox", tmp_path))
    assert (tmp_path / "billing.jsonl").exists()


def test_the_lazily_example_runs(tmp_path, monkeypatch):
    import_lazily()
    monkeypatch.chdir(tmp_path)
    exec(GUIDE.blocks("python")[0], names := {})
    assert [checkpoint.seq for checkpoint in names["fingerprint"].checkpoints] == [-1, 1]
