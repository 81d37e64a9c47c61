import copy
from dataclasses import dataclass
from datetime import UTC, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lzreplay_adapters.aggregates.sameness import is_surely_same

from lzreplay import ReplayHarness, canonical_bytes
from tests.aggregates.models import NOON, Meters, id_of, write_meters
from tests.aggregates.stores import run_sql

GAS = f"originator_id = '{id_of('gas').hex}'"


@pytest.fixture
def source(sqlite):
    """Each meter has 9 events, and snapshots at versions 3, 6 and 9."""
    write_meters(sqlite.env, readings=8)
    return sqlite.source


def findings(source, stride=1, **options):
    return ReplayHarness(Meters, stride, **options).check(
        source, ReplayHarness(Meters, stride).record(source)
    )


def edit_snapshots(source, old, new, versions="1 = 1"):
    run_sql(
        source,
        f"UPDATE stored_snapshots SET state = replace(state, ?, ?) WHERE {GAS} AND {versions}",
        old,
        new,
    )


@pytest.mark.parametrize("stride", [1, 4, 100])
def test_a_wrong_snapshot_is_found_at_any_stride_and_reported_once(source, stride):
    edit_snapshots(source, "[1,2,3", "[1,2,7")
    [found] = findings(source, stride)
    assert (found.kind, found.seq, found.path, found.expected, found.actual) == (
        "snapshot",
        6,
        "readings[2]",
        "7",
        "3",
    )


def test_an_ignored_attribute_is_ignored_in_snapshots(source):
    edit_snapshots(source, "[1,2,3", "[1,2,7")
    assert findings(source, ignore="read*") == ()


def test_a_snapshot_that_does_not_load_is_a_finding_and_the_replay_goes_on(source):
    edit_snapshots(source, "models:Meter", "models:Gauge", "originator_version = 3")
    edit_snapshots(source, '"total":36', '"total":36.0')
    assert [(found.seq, found.label, "TopicError" in str(found)) for found in findings(source)] == [
        (3, None, True),
        (9, "total", False),
    ]


def test_a_snapshot_ahead_of_its_events_is_a_finding(source):
    run_sql(source, f"DELETE FROM stored_events WHERE {GAS} AND originator_version > 7")
    assert [(found.kind, found.seq) for found in findings(source)] == [("snapshot", 9)]
    assert findings(source, jobs=2) == findings(source)


@dataclass
class Box:
    content: object


LOOKALIKES = [
    *(0, False, 0.0, -0.0, 1, True, 1.0, "1", b"1", None, Decimal("1.0"), Decimal("1.00"), float("nan")),
    *({1}, {True}, {"a"}, frozenset("a"), NOON, NOON.replace(fold=1), NOON.replace(tzinfo=None), NOON.date()),
    *(NOON.astimezone(timezone(timedelta(hours=1))), NOON.replace(tzinfo=timezone(timedelta(0), "Z")), UTC),
    *({1: 0}, {True: 0}, {"a": 1, "b": 2}, {"b": 1, "a": 2}, [1], (1,), [1, 1], id_of("a"), str(id_of("a"))),
]
WRAPPERS = st.lists(st.sampled_from([Box, lambda x: [x], lambda x: (0, x), lambda x: {"k": x}]), max_size=3)


@given(WRAPPERS)
def test_the_quick_comparison_never_passes_values_that_encode_differently(wrappers):
    values = LOOKALIKES
    for wrap in wrappers:
        values = list(map(wrap, values))
    ones, others = ([(value, canonical_bytes(value)) for value in copy.deepcopy(values)] for _ in range(2))
    same = [(a, b) for one, a in ones for other, b in others if is_surely_same(one, other)]
    assert len(same) > len(values) / 2
    assert all(a == b for a, b in same)
