"""An error says where a bad record is and what is wrong with it, and quotes none of its values."""

import pytest

from lzreplay import ReplayHarness, ReplaySourceError
from lzreplay._sources.exported import MARKER, VERSION

EXPORTED = f'{{"{MARKER}": {VERSION}, "seq": 0, "name": "a", "payload": %s}}'


class Counter:
    seen = 0

    def apply(self, event):
        self.seen += 1


@pytest.mark.parametrize(
    "text",
    [
        "card 4242",
        '{"name": "a", "payload": card 4242}\n',
        '{"name": "a"}\n"card 4242"\n',
        '{"name": 4242}',
        '{"name": "a", "seq": "card 4242"}',
        '{"name": "a", "payload": 4242e99999999999999999999}',
        EXPORTED % '{"$date": "card 4242"}',
        EXPORTED % '{"$4242": 1}',
    ],
)
def test_an_error_quotes_no_value(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.jsonl").write_text(text)
    with pytest.raises(ReplaySourceError, match=r"log\.jsonl:\d") as caught:
        ReplayHarness(Counter).record("log.jsonl")
    assert "4242" not in str(caught.value).partition("log.jsonl")[2]
