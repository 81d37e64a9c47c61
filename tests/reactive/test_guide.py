from tests.guides import Guide, copy_example
from tests.outbox.optional import import_lazily
from tests.support import lzreplay_json

GUIDE = Guide("docs/reference/reactive.md")


def test_the_commands_pass_and_then_catch_the_stale_total(tmp_path):
    GUIDE.follow(folder := copy_example("reactive", tmp_path))
    code = (folder / "basket.py").read_text()
    assert code == GUIDE.blocks("python")[0]
    assert lzreplay_json("prove", "basket:basket", "clicks.jsonl", cwd=folder)[0] == 0
    stale = code.replace(
        'prices.set([*prices(), event.payload["cents"]])', 'prices().append(event.payload["cents"])'
    )
    (folder / "basket.py").write_text(stale)
    _, report = lzreplay_json("verify", "basket:basket", "clicks.jsonl", "basket.lzfp", cwd=folder)
    assert [(finding["seq"], finding["label"]) for finding in report["findings"]] == [(0, "total")]


def test_the_lazily_example_runs():
    import_lazily()
    exec(GUIDE.blocks("python")[1], names := {})
    assert len(names["ReplayHarness"](names["quote"]).record(names["log"]).checkpoints) == 3
