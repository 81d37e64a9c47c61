"""Each pair gets its verdict by every route that a value can take."""

import pytest

from lzreplay._encoding import (
    Encoder,
    canonical_bytes,
    canonical_digest,
    cell_digest,
    first_difference,
    render,
)
from lzreplay._encoding.rules.definition import defined_bytes, defined_digest
from lzreplay.errors import ReplayEncodingError
from tests.cases.value_pairs import DIFFERENT, REFUSED, STDLIB, THIRD_PARTY
from tests.encoding.routes import as_payloads

KEY = bytes(32)
MODULES = {"protobuf": "google.protobuf", "timemachine": "time_machine"}


def cases(*, refused):
    return [
        pytest.param(case, id=case[0]) for case in STDLIB + THIRD_PARTY if (case[3] == REFUSED) == refused
    ]


def make(case):
    if case in THIRD_PARTY:
        library = case[0].partition("_")[0]
        pytest.importorskip(MODULES.get(library, library))
    return case[1](), case[2]()


@pytest.mark.parametrize("case", cases(refused=False))
def test_verdict(case):
    left, right = make(case)
    differ = case[3] == DIFFERENT
    assert (canonical_bytes(left) != canonical_bytes(right)) == differ
    assert (canonical_digest(left) != canonical_digest(right)) == differ


@pytest.mark.parametrize("case", cases(refused=False))
def test_quick_routes_agree_with_the_definition(case):
    encoder, values = Encoder(), list(make(case))
    assert [encoder.encode(value) for value in values] == [defined_bytes(value) for value in values]
    assert [canonical_digest(value) for value in values] == [defined_digest(value) for value in values]
    assert as_payloads(values) == b"".join(defined_bytes([value]) for value in values)
    tracker = encoder.tracker(KEY)
    assert tracker.changes({"cell": values[0]}) == {"cell": cell_digest(values[0], KEY)}
    changed = {"cell": cell_digest(values[1], KEY)} if case[3] == DIFFERENT else {}
    assert tracker.changes({"cell": values[1]}) == changed


@pytest.mark.parametrize("case", cases(refused=False))
def test_a_difference_is_shown_as_one(case):
    left, right = map(canonical_bytes, make(case))
    assert 0 < len(render(left, 50)) <= 50
    difference = first_difference(left, right)
    if case[3] == DIFFERENT:
        assert difference.expected != difference.actual
    else:
        assert difference is None


@pytest.mark.parametrize("case", cases(refused=True))
def test_refusal(case):
    routes = [
        canonical_bytes,
        canonical_digest,
        Encoder().encode,
        lambda value: as_payloads([value]),
        lambda value: Encoder().tracker(KEY).changes({"cell": value}),
    ]
    for value in make(case):
        for route in routes:
            with pytest.raises(ReplayEncodingError):
                route(value)
