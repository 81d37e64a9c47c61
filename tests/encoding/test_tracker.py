"""The tracker against the plain definition, under edits in place."""

import collections
import copy
import enum
import gc
import signal
import sys
import weakref
from decimal import Decimal
from uuid import UUID

import pytest

from lzreplay._encoding import Encoder, cell_digest, core_name, register_encoder
from lzreplay._encoding.rules.rulebook import Rulebook
from lzreplay.errors import ReplayEncodingError, ReplayProofError
from tests.encoding import fuzzing
from tests.encoding.edits import Bag, Defined, Frozen, OtherBag, Size
from tests.encoding.fuzzing import KEY

compiled_only = pytest.mark.skipif(core_name() != "c", reason="only the compiled core follows mutable values")


@pytest.mark.parametrize("first_seed", range(0, 800 if core_name() == "c" else 200, 100))
def test_the_tracker_agrees_with_the_definition(first_seed):
    for seed in range(first_seed, first_seed + 100):
        fuzzing.fuzz(seed)


@compiled_only
@pytest.mark.parametrize(
    "look_away",
    [
        lambda route: {**route, "has_dict": False, "plain_name": None},
        lambda route: {**route, "slots": (), "plain_name": None},
        lambda route: {**route, "contents": "fixed"},
    ],
    ids=["dict", "slots", "contents"],
)
def test_random_edits_catch_a_core_that_looks_away(look_away, monkeypatch):
    from lzreplay._encoding.cores import compiled

    route = compiled.Route
    monkeypatch.setattr(compiled, "Route", lambda kind, **details: route(kind, **look_away(details)))
    for rules, routes in compiled.ROUTES.items():
        monkeypatch.setitem(compiled.ROUTES, rules, type(routes)(routes._work_out))
    with pytest.raises(AssertionError, match="seed"):
        for seed in range(400):
            fuzzing.fuzz(seed)


@pytest.fixture
def described(monkeypatch):
    """The values that the rules are asked to describe. A range is always one, when it is encoded."""
    asked, describe = [], Rulebook.describe
    monkeypatch.setattr(
        Rulebook, "describe", lambda rules, value: asked.append(value) or describe(rules, value)
    )
    return asked


def ranges(described):
    return [value.stop for value in described if type(value) is range]


def changes_after(value, edit):
    tracker = Encoder().tracker(KEY)
    tracker.changes({"cell": value})
    assert tracker.changes({"cell": value}) == {}
    edit(value)
    assert tracker.changes({"cell": value}) == {"cell": cell_digest(value, KEY)}


def test_a_member_that_moves_to_the_next_list_is_a_change():
    changes_after(([Size.A, Size.B], [Size.A]), lambda lists: lists[1].insert(0, lists[0].pop()))


@pytest.mark.parametrize("others", [0, 300])
def test_a_key_that_becomes_an_equal_enum_is_a_change(others):
    mapping = dict.fromkeys([*map(str, range(others)), "a"], UUID(int=1))
    changes_after(mapping, lambda mapping: mapping.update({Size.A: mapping.pop("a")}))


def test_keys_that_swap_equal_values_are_a_change():
    def swap(mapping):
        mapping.clear()
        mapping.update(b=one, a=also_one)

    one, also_one = Decimal("1"), Decimal("1.0")
    changes_after({"a": one, "b": also_one}, swap)


def test_bytes_that_spell_the_last_encoding_are_a_change():
    tracker = Encoder().tracker(KEY)
    tracker.changes({"cell": []})
    assert tracker.changes({"cell": b"\x90"}) == {"cell": cell_digest(b"\x90", KEY)}


def test_changes_found_before_a_refusal_are_reported_by_the_next_call():
    tracker = Encoder().tracker(KEY)
    tracker.changes({"n": 1})
    with pytest.raises(ReplayEncodingError, match=r"cannot encode rows\[1\] \(object\)"):
        tracker.changes({"n": 2, "rows": [0, object()]})
    assert tracker.changes({"n": 2}) == {"n": cell_digest(2, KEY)}


def test_a_label_must_be_text():
    with pytest.raises(ReplayEncodingError, match="the label 7"):
        Encoder().tracker(KEY).changes({7: "x"})
    assert [type(label) for label in Encoder().tracker(KEY).changes({Size.A: 1})] == [str]


def test_the_key_changes_every_digest():
    assert cell_digest(1, KEY) != cell_digest(1, bytes(32))


@compiled_only
@pytest.mark.parametrize(
    "wrap", [dict, collections.OrderedDict, lambda rows: Frozen(1, rows), lambda rows: list(rows.values())]
)
def test_one_change_among_many_encodes_one_member(wrap, described):
    rows = {number: Defined(range(number), []) for number in range(1000)}
    cells, tracker = {"rows": wrap(rows)}, Encoder().tracker(KEY)
    tracker.changes(cells)
    described.clear()
    rows[500].b.append(1)
    changes = tracker.changes(cells)
    assert ranges(described) == [500]
    assert changes == {"rows": cell_digest(cells["rows"], KEY)}


@compiled_only
def test_a_wide_tree_of_small_containers_comes_to_be_followed_by_member(described):
    tree = [[[[range(1)] * 30 for _ in range(10)] for _ in range(10)] for _ in range(2)]
    tracker = Encoder().tracker(KEY)
    for _ in range(5):
        described.clear()
        tree[0][1][2].append(range(2))
        tracker.changes({"tree": tree})
    assert 0 < len(ranges(described)) < 40


@compiled_only
@pytest.mark.skipif(sys.version_info < (3, 12), reason="dicts report their changes from Python 3.12")
def test_a_change_under_an_equal_key_reaches_the_stored_one():
    rows, tracker = dict.fromkeys([*range(100), "a", UUID(int=1), Decimal("0.5")]), Encoder().tracker(KEY)
    tracker.changes({"rows": rows})
    for key in 1.0, True, Size.A, UUID(int=1), 0.5, Decimal("0.50"):
        rows[key] = repr(key)
        assert tracker.changes({"rows": rows}) == {"rows": cell_digest(rows, KEY)}


def rename_attribute(rows):
    rows["a"].other = vars(rows["a"]).pop("tags")


def change_neighbours(rows):
    rows["k1"].tags.append("longer")
    rows["k3"].n = 1.0


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: rows.update(k1=OtherBag()),
        lambda rows: rows.pop("k1"),
        rename_attribute,
        change_neighbours,
        lambda rows: setattr(rows["a"], "n", True),
        lambda rows: setattr(rows["a"], "n", Decimal(1)),
        lambda rows: setattr(rows["a"], "tags", ()),
        lambda rows: setattr(rows["a"], "__class__", OtherBag),
        lambda rows: setattr(rows["a"], "__dict__", {"n": 1.0, "tags": []}),
    ],
)
@pytest.mark.parametrize("show", [dict, lambda rows: list(rows.values())])
def test_a_small_edit_among_many_quiet_records_is_a_change(edit, show):
    rows = {key: Bag() for key in [*(f"k{number}" for number in range(300)), "a"]}
    for row in rows.values():
        row.n, row.tags = 1, []
    tracker = Encoder().tracker(KEY)
    assert [bool(tracker.changes({"rows": show(rows)})) for _ in range(4)] == [True, False, False, False]
    for change in edit, lambda rows: setattr(rows["a"], "later", 1):
        change(rows)
        assert tracker.changes({"rows": show(rows)}) == {"rows": cell_digest(show(rows), KEY)}


@compiled_only
def test_a_tuple_that_grows_by_copying_is_not_all_encoded_again(described):
    lines, tracker = tuple(map(range, range(300))), Encoder().tracker(KEY)
    tracker.changes({"lines": lines[:299]})
    described.clear()
    changes = tracker.changes({"lines": lines})
    assert ranges(described) == [299]
    assert changes == {"lines": cell_digest(lines, KEY)}


def test_an_unchanged_immutable_cell_is_not_encoded_again(described):
    cells, tracker = {"cell": (range(3), Size.A, frozenset({1}))}, Encoder().tracker(KEY)
    tracker.changes(cells)
    described.clear()
    assert tracker.changes(cells) == {}
    assert described == []


def test_members_that_observe_copies_are_followed():
    rows, tracker = [{"n": number} for number in range(900)], Encoder().tracker(KEY)
    assert [bool(tracker.changes({"rows": copy.deepcopy(rows)})) for _ in range(3)] == [True, False, False]
    rows[1]["n"] = True
    assert tracker.changes({"rows": copy.deepcopy(rows)}) == {"rows": cell_digest(rows, KEY)}


@pytest.mark.parametrize("sizes", [(4097, 4096, 4097), (8300, 4100, 64, 8300), (3000, 0, 3000)])
@pytest.mark.parametrize("cls", [list, dict, set])
def test_a_tree_gains_and_loses_levels(cls, sizes):
    value, tracker = cls(), Encoder().tracker(KEY)
    for size in sizes:
        while len(value) > size:
            last = 999 + len(value)
            value.remove(last) if cls is set else value.pop(last if cls is dict else -1)
        more = range(1000 + len(value), 1000 + size)
        value.extend(more) if cls is list else value.update(dict.fromkeys(more))
        assert tracker.changes({"cell": value}) == {"cell": cell_digest(value, KEY)}


def test_a_cell_that_is_too_deep_for_the_cache_is_followed_all_the_same():
    cell = innermost = []
    for _ in range(350):
        cell = [cell]
    changes_after(cell, lambda _: innermost.append(1))


def test_an_enum_member_that_holds_a_list_is_followed():
    changes_after(enum.Enum("Shelf", {"TOP": [1]}).TOP, lambda member: member.value.append(2))


def test_two_trackers_follow_one_dict_and_one_outlives_the_other():
    rows = dict.fromkeys(range(100))
    first, second = Encoder().tracker(KEY), Encoder().tracker(KEY)
    assert first.changes({"rows": rows}) == second.changes({"rows": rows})
    del first
    rows[1] = 1
    assert second.changes({"rows": rows}) == {"rows": cell_digest(rows, KEY)}


def test_an_encoder_registered_during_a_stream_applies_at_once():
    colour = enum.Enum("LateColour", "RED")
    cells, tracker = {"cell": (colour.RED,)}, Encoder().tracker(KEY)
    tracker.changes(cells)
    register_encoder(colour, lambda member: member.name)
    assert tracker.changes(cells) == {"cell": cell_digest(cells["cell"], KEY)}


def test_a_signal_ends_the_digest_of_a_value_that_is_endless_to_write():
    endless = ()
    for _ in range(60):
        endless = (endless, endless)
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            Encoder().tracker(KEY).changes({"cell": endless})
    finally:
        signal.signal(signal.SIGVTALRM, handler)


def test_an_ordered_dict_that_only_changes_its_order_is_a_change():
    changes_after(collections.OrderedDict(a=1, b=1), lambda ordered: ordered.move_to_end("a"))


def test_state_that_refers_to_its_tracker_is_collected():
    row, tracker = Bag(), Encoder().tracker(KEY)
    tracker.changes({"rows": [row] * 100})
    row.tracker, alive = tracker, weakref.ref(row)
    del row, tracker
    gc.collect()
    assert alive() is None


def test_an_encoder_is_collected():
    alive = weakref.ref(Encoder().standpoint)
    gc.collect()
    assert alive() is None


def test_a_tracker_gives_up_every_reference():
    member = Bag()
    references = sys.getrefcount(member)
    cells = {"set": {member, *range(100)}, "dict": dict.fromkeys(range(100), member), "list": [[member]]}
    tracker = Encoder().tracker(KEY)
    tracker.changes(cells)
    cells["dict"][0] = cells["dict"][-1] = member
    del cells, tracker
    assert sys.getrefcount(member) == references


def test_the_audit_raises_for_a_change_that_the_tracker_missed():
    identifier, tracker = UUID(int=1), Encoder().tracker(KEY)
    tracker.changes({"id": (identifier,)})
    tracker.audit()
    object.__setattr__(identifier, "int", 2)
    with pytest.raises(ReplayProofError, match="missed a change inside id"):
        tracker.audit()


@pytest.mark.parametrize("member", [1, object()], ids=["encodable", "refused"])
def test_the_audit_allows_for_a_change_since_the_last_checkpoint(member):
    rows, tracker = [0] * 100, Encoder().tracker(KEY)
    tracker.changes({"rows": rows})
    rows.append(member)
    tracker.audit()
    rows[-1] = 1
    assert tracker.changes({"rows": rows}) == {"rows": cell_digest(rows, KEY)}


def test_the_audit_allows_for_a_value_that_changes_when_it_is_read():
    class Restless:
        reads = 0

    def read(restless):
        restless.reads += 1
        return restless.reads

    register_encoder(Restless, read)
    restless, tracker = Restless(), Encoder().tracker(KEY)
    tracker.changes({"cell": restless})
    tracker.audit()
    assert tracker.changes({"cell": restless})
