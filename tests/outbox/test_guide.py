from tests.files.guides import blocks, follow_commands
from tests.outbox.optional import import_lazily


def test_the_commands_print_what_the_guide_shows(tmp_path):
    assert (follow_commands("outboxes.md", "outbox", tmp_path) / "billing.jsonl").exists()


def test_the_lazily_example_runs(tmp_path, monkeypatch):
    import_lazily()
    monkeypatch.chdir(tmp_path)
    exec(blocks("outboxes.md", "python")[0], names := {})
    assert [checkpoint.seq for checkpoint in names["fingerprint"].checkpoints] == [-1, 1]
