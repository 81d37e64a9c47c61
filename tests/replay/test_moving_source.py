import pytest

from lzreplay import ReplayHarness, ReplaySourceError
from lzreplay._replay.memory import MemorySource
from tests.subjects import Till, sale, sales


def test_a_log_that_changes_between_the_two_passes_is_not_blamed_on_the_subject(monkeypatch):
    fingerprint = ReplayHarness(Till).record(sales(2))
    # The first reading is for the key.
    readings = iter([sales(2), sales(2), [sale(0), sale(1, cents=5)]])
    monkeypatch.setattr(MemorySource, "events", lambda source, stream_id: next(readings))
    with pytest.raises(ReplaySourceError, match="changed while it was being checked"):
        ReplayHarness(Till).verify(sales(2), fingerprint, allow_appended=True)
