"""The core against the definition, and the definition against its documentation."""

import sys
import types
import zlib
from datetime import UTC, timedelta, timezone

import msgpack
import pytest
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st

from lzreplay._encoding import (
    Encoder,
    canonical_bytes,
    canonical_digest,
    cell_digest,
    pack_checkpoint,
    pack_if_plain,
)
from lzreplay._encoding.cores import python as plain
from lzreplay._encoding.reading.decoding import decode
from lzreplay._encoding.rules.definition import defined_bytes, defined_digest
from lzreplay._encoding.wire.messagepack import MAX_DEPTH
from lzreplay.errors import ReplayEncodingError
from tests.encoding.routes import as_payloads

KEY = bytes(range(32))
ZONES = st.sampled_from([None, UTC, timezone(timedelta(minutes=-210))])
EDGES = [
    sign * 2**bits + step
    for sign in (1, -1)
    for bits in (5, 7, 8, 15, 16, 31, 32, 63, 64)
    for step in (-1, 0)
]
PLAIN = st.none() | st.booleans() | st.sampled_from(EDGES) | st.floats() | st.text() | st.binary()
LEAVES = PLAIN | st.integers() | st.decimals() | st.uuids() | st.dates() | st.datetimes(timezones=ZONES)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(st.text(), inner)
        | st.dictionaries(PLAIN, inner)
        | st.sets(st.text())
        | st.frozensets(PLAIN)
        | st.tuples(inner, inner)
    ),
    max_leaves=12,
)


@settings(max_examples=120)
@given(st.lists(VALUES, max_size=3))
def test_every_route_gives_the_defined_bytes(values):
    assert canonical_bytes(values) == defined_bytes(values)
    assert as_payloads(values) == b"".join(defined_bytes([value]) for value in values)
    assert Encoder().tracker(KEY).changes({"cell": values}) == {"cell": cell_digest(values, KEY)}
    record = types.SimpleNamespace(seq=1, payload=values)
    assert Encoder().encode_records([record] * 2, ("seq", "payload")) == defined_bytes([1, values]) * 2
    if packed := pack_if_plain(values):
        assert packed == msgpack.packb(values, strict_types=True)


@given(
    st.integers(-1, 2**63 - 1),
    st.dictionaries(st.text(max_size=3), st.none() | st.binary(min_size=16, max_size=16), max_size=20),
)
def test_a_checkpoint_is_packed_as_defined(seq, changes):
    indexes, defined_indexes = {"": 0}, {"": 0}
    assert pack_checkpoint(seq, changes, indexes) == plain.pack_checkpoint(seq, changes, defined_indexes)
    assert list(indexes.items()) == list(defined_indexes.items())


def test_a_record_that_is_too_deep_for_the_core_is_left_to_the_definition():
    record = types.SimpleNamespace(payload=nest(MAX_DEPTH - 1))
    assert Encoder().encode_records([record], ("payload",)) == defined_bytes([record.payload])
    record.payload = [record.payload]
    with pytest.raises(ReplayEncodingError, match="nested deeper than the limit"):
        Encoder().encode_records([record], ("payload",))


@given(st.datetimes(timezones=ZONES), st.decimals())
def test_direct_routes_give_the_defined_bytes(moment, amount):
    for value in moment, moment.replace(microsecond=0), moment.replace(microsecond=1000), amount:
        assert canonical_bytes(value) == defined_bytes(value)


@given(st.dictionaries(st.text(), st.integers(-5, 5), min_size=2))
def test_c_sorts_keys_as_the_definition_does(mapping):
    assert as_payloads([mapping]) == defined_bytes([dict(reversed(mapping.items()))])


def test_plain_data_is_ordinary_messagepack():
    value = {"a": [*EDGES[:16], None, True, 0.5, "é" * 200, b"\0" * 70_000], "b": {}}
    assert defined_bytes(value) == msgpack.packb(value)


def documented_summary(value):
    """docs/reference/encoding.md, followed step by step from the canonical bytes."""

    def node(role, children):
        return blake3(bytes([role]) + len(children).to_bytes(4) + b"".join(children)).digest()

    def reference(head, root):
        return bytes([0xC7, len(head) + 32, 1]) + head + root

    def buckets(entries, depth):
        if len(entries) <= 32 or depth == 8:
            return node(2, sorted(entries))
        split = [[entry for entry in entries if entry[depth] == digit] for digit in b"0123456789abcdef"]
        return node(3, [buckets(bucket, depth + 1) for bucket in split])

    if isinstance(value, list):
        head, members = msgpack.Packer().pack_array_header(len(value)), list(map(documented_summary, value))
        if len(b"".join(members)) <= 2048:
            return head + b"".join(members)
        role = 0
        while role == 0 or len(members) > 1:
            members, role = [node(role, members[at : at + 64]) for at in range(0, len(members), 64)], 1
        return reference(head, members[0])
    if isinstance(value, dict):
        head = msgpack.Packer().pack_map_header(len(value))
        pairs = [(documented_summary(key), documented_summary(member)) for key, member in value.items()]
        if len(body := b"".join(map(b"".join, pairs))) <= 2048:
            return head + body
        return reference(
            head, buckets([b"%08x" % zlib.crc32(key) + key + member for key, member in pairs], 0)
        )
    encoded = msgpack.packb(value)
    return encoded if len(encoded) <= 2048 else reference(b"", node(4, [encoded]))


@pytest.mark.parametrize(
    "value",
    [
        *([0] * count for count in (2048, 2049, 4096, 4097)),
        *(b"x" * size for size in (2045, 2046)),
        *({f"{number:03}": "x" * 59 for number in range(count)} for count in (31, 32, 33, 900)),
        {"rows": [(number, {"a"}, "é" * number) for number in range(0, 1500, 50)]},
    ],
    ids=lambda value: f"{type(value).__name__} of {len(value)}",
)
def test_the_digest_is_as_documented(value):
    summary = documented_summary(msgpack.unpackb(canonical_bytes(value)))
    assert canonical_digest(value) == defined_digest(value) == blake3(summary).hexdigest()
    assert Encoder().tracker(KEY).changes({"cell": value}) == {"cell": blake3(summary, key=KEY).digest(16)}


def nest(depth, wrap=lambda inner: [inner]):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


ROUTES = [
    defined_bytes,
    canonical_bytes,
    lambda value: Encoder().tracker(KEY).changes({"cell": value}),
]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("wrap", "most"),
    [(lambda x: [x], MAX_DEPTH), (lambda x: {"a": x}, MAX_DEPTH), (lambda x: (x,), MAX_DEPTH // 2)],
)
def test_every_route_has_the_same_limit_on_nesting(route, wrap, most):
    assert route(nest(most, wrap))
    assert decode(canonical_bytes(nest(most, wrap)))
    with pytest.raises(ReplayEncodingError, match="nested deeper than the limit"):
        route(nest(most + 1, wrap))


@pytest.mark.parametrize("odd", [msgpack.ExtType(1, b"a"), memoryview(type("Buffer", (bytes,), {})(b"a"))])
def test_a_type_that_messagepack_knows_gets_no_shortcut(odd):
    value = ["x" * 400, odd]
    assert canonical_bytes(value) == defined_bytes(value)


def test_a_low_recursion_limit_gives_a_refusal():
    value, limit = nest(150, lambda inner: (inner,)), sys.getrecursionlimit()
    sys.setrecursionlimit(200)
    try:
        with pytest.raises(ReplayEncodingError, match="recursion limit"):
            defined_bytes(value)
    finally:
        sys.setrecursionlimit(limit)


def test_a_record_counts_as_one_level_of_nesting():
    assert as_payloads([nest(399, lambda inner: [inner])])
    with pytest.raises(ReplayEncodingError, match="deeper than the limit"):
        as_payloads([nest(400, lambda inner: [inner])])
