from dataclasses import replace

from lzreplay import _demo as demo
from tests.support import lzreplay


def test_the_demo_shows_a_value_a_cause_and_a_line_and_leaves_nothing(tmp_path):
    done = lzreplay("demo", cwd=tmp_path, env={"PERSISTENCE_MODULE": "eventsourcing.postgres"})
    assert done.returncode == 0, done.stderr
    for words in ("Decimal('103.52')", "Decimal('103.53')", "clock", "bank.py:"):
        assert words in done.stdout
    assert not list(tmp_path.iterdir())


def test_the_demo_notices_a_bug_that_goes_uncaught(monkeypatch):
    record, _, planted, _ = demo.SCENES
    monkeypatch.setattr(demo, "SCENES", (record, replace(planted, edit=("savings", "deposit"))))
    assert [right for _, _, right in demo.play()] == [True, False]
