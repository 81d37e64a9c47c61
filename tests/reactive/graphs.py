from lzreplay import ReplayHarness, ReplayLog, fold

LOG = ReplayLog.from_records([("add", 2), ("add", 3), ("add", 4)])


def expect(subject, observe, stride=1):
    """`observe` gives the cells that are due for the amounts added so far."""
    model = fold((), lambda amounts, event: (*amounts, event.payload), observe=observe)
    ReplayHarness(subject, stride).verify(LOG, ReplayHarness(model, stride).record(LOG))
