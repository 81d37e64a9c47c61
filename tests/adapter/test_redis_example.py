import json
import uuid
from importlib.metadata import entry_points

import pytest
import redis

from lzreplay import ReplayHarness, ReplaySourceError
from lzreplay.testing import check_source
from tests.manual.pages import Page, shell
from tests.support import edit, git, lzreplay_json, service

pytestmark = pytest.mark.service

TILL = """
class Till:
    cents = 0

    def apply(self, event):
        self.cents += event.payload["cents"]
"""


@pytest.fixture
def tills():
    """The server's URL, a client, and the prefix of two keys that hold sales."""
    url, prefix = service("LZREPLAY_TEST_REDIS"), f"till:{uuid.uuid4()}:"
    assert entry_points(group="lzreplay.adapters", name="redis"), "pip install ./examples/redis_streams"
    with redis.Redis.from_url(url) as client:
        with client.pipeline() as pipeline:
            for cents in range(1, 1101):
                key = prefix + ("a" if cents > 5 else "b")
                pipeline.xadd(key, {"type": "sale", "data": json.dumps({"cents": cents})})
            pipeline.set(prefix + "not a stream", 1).execute()
        yield url, client, prefix
        client.delete(*client.keys(prefix + "*"))


def test_it_passes_the_conformance_checks(tills):
    url, _, prefix = tills
    check_source(url, keys=prefix + "*")


def test_a_change_is_caught_and_shrunk_to_a_test_that_needs_no_server(tills, tmp_path):
    url, client, prefix = tills
    (tmp_path / "till.py").write_text(TILL)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "A till"]):
        git(*words, cwd=tmp_path)
    [record] = Page.at("docs/guides/adapters.md").blocks("sh")
    recorded = shell(record.replace("redis://localhost:6379", url).replace("till:*", prefix + "*"), tmp_path)
    assert recorded.stdout.startswith("recorded: 1,100 events in 2 streams")
    edit(tmp_path / "till.py", 'payload["cents"]', 'payload["cents"] - (event.payload["cents"] == 3)')
    code, report = lzreplay_json("verify", "till:Till", url, "tills.lzfp", "--jobs", 2, cwd=tmp_path)
    assert (code, [one["stream"] for one in report["findings"]]) == (1, [prefix + "b"])
    shrink = "shrink", "till:Till", url, "--keys", prefix + "b", "--against", "HEAD"
    assert lzreplay_json(*shrink, cwd=tmp_path)[1]["events"] == 1
    client.delete(prefix + "b")
    assert "ReplayDivergenceError" in shell("pytest test_shrunk.py", tmp_path).stdout


def test_a_bad_entry_is_named(tills):
    url, client, prefix = tills
    entry = client.xadd(prefix + "b", {"data": "{}"}).decode()
    with pytest.raises(ReplaySourceError, match=f"entry {entry} of {prefix}b"):
        ReplayHarness(dict, keys=prefix + "*").record(url)


def test_a_sample_of_it_needs_no_server(tills, tmp_path):
    url, client, prefix = tills
    client.xtrim(prefix + "a", 20, approximate=False)
    exec(TILL, module := {})
    harness = ReplayHarness(module["Till"], keys=prefix + "*")
    assert harness.sample(url, tmp_path / "sample.jsonl").events == 25
    assert harness.sample(url, tmp_path / "sample.jsonl").summary.startswith("nothing was added")
    (harness := ReplayHarness(module["Till"])).record(tmp_path / "sample.jsonl")
    assert harness.report.streams == 2
