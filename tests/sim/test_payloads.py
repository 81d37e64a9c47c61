import dataclasses
import enum
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lzreplay import ReplayUsageError
from lzreplay.sim import World

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.sampled_from("$aé\ud83d\ude00😀\n")),
    st.binary(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.datetimes(),
    st.dates(),
    st.times(),
    st.timedeltas(),
)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.frozensets(scalars) | st.dictionaries(scalars, inner)
    ),
    max_leaves=8,
)


def recorded(payload):
    world = World()
    world.record("event", payload)
    return world.trace()[0]


@given(values)
def test_a_payload_comes_back_equal_and_is_strict_json(value):
    event = recorded(value)
    assert event.payload == value and type(event.payload) is type(value)
    json.dumps(json.loads(event.payload_json), allow_nan=False, ensure_ascii=False).encode()


def test_lookalikes_differ():
    lookalikes = [1, 1.0, True, "1", b"1", [1], (1,), {1}, 0.0, -0.0, float("inf"), "inf", {"$float": "inf"}]
    assert len({recorded(value) for value in lookalikes}) == len(lookalikes)
    assert recorded(float("nan")) == recorded(float("nan"))


def test_order_of_keys_and_members_does_not_show():
    assert recorded({"a": {8, 0}, "b": {2: 0, 1: 0}}) == recorded({"b": {1: 0, 2: 0}, "a": {0, 8}})


def test_a_payload_is_a_snapshot():
    lines = [1]
    event = recorded(lines)
    lines.append(2)
    assert event.payload == [1]


def test_dataclasses_and_enums_become_plain():
    colour = enum.Enum("Colour", {"RED": "red"})
    point = dataclasses.make_dataclass("Point", ["x", "colour"], frozen=True)(1, colour.RED)
    assert recorded(point).payload == {"x": 1, "colour": "red"}
    assert recorded({point}).payload == {(("colour", "red"), ("x", 1))}


def test_what_has_no_faithful_form_is_refused():
    cycle = []
    cycle.append(cycle)
    for payload, reason in ((cycle, "cyclic"), ([iter([])], "list_iterator")):
        with pytest.raises(ReplayUsageError, match=reason):
            recorded(payload)


@pytest.mark.parametrize("name", ["", "sim.fault.forged", "two\nlines", 7])
def test_a_bad_event_name_is_refused(name):
    with pytest.raises(ReplayUsageError, match="cannot name an event"):
        World().record(name)
