"""Whatever the bytes, a reader gives the right answer or one of our errors."""

import gzip
import json
from unittest import mock

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lzreplay import ReplayHarness, ReplayProofError
from lzreplay._sources import log_file
from tests.files.logs import RECORDS, Tally, export, lines, read, read_streams, same, write
from tests.support import ROOT

SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=8)
KEYS = st.sampled_from(["a", "$bytes", "$dict", "", "é"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8)
FORMS = [
    lambda records: lines(records).encode(),
    lambda records: lines(records).replace("\n", "\r\n").encode("utf-16"),
    lambda records: json.dumps(records, indent=1).encode(),
    lambda records: b"".join(map(msgpack.packb, records)),
    msgpack.packb,
]
EDITS = st.lists(
    st.tuples(
        st.integers(0, 10_000),
        st.integers(0, 3),
        st.binary(max_size=2) | st.sampled_from([*(bytes([byte]) for byte in b'{}[],:"\\\n-e09'), b"null"]),
    ),
    min_size=1,
    max_size=3,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with mock.patch.object(log_file, "WRITER_PATIENCE_S", 0):
        yield tmp_path_factory.mktemp("fuzz")


def damaged(data, edits):
    for position, dropped, added in edits:
        position %= len(data) or 1
        data = data[:position] + added + data[position + dropped :]
    return data


def read_or_none(path):
    try:
        return read_streams(path)
    except ReplayProofError:
        return None


@given(st.lists(VALUES, min_size=1, max_size=4), st.sampled_from(FORMS), st.integers(4, 40))
@settings(max_examples=200)
def test_any_log_is_read_wherever_its_chunks_end(folder, values, form, chunk_bytes):
    path = write(folder, form([{"name": "é", "payload": [value]} for value in values]))
    with mock.patch.object(log_file, "CHUNK_BYTES", chunk_bytes):
        assert same(read(path), [(seq, "é", [value]) for seq, value in enumerate(values)])


@given(VALUES, st.sampled_from(["out.jsonl", "out.json", "out.msgpack"]))
def test_any_payload_survives_export(folder, value, name):
    path = write(folder, [{"name": "a", "payload": [value]}])
    assert same(read(export(path, folder / name)), [(0, "a", [value])])


@given(EDITS)
@settings(max_examples=400)
def test_a_damaged_array_is_refused_or_read_as_json_reads_it(folder, edits):
    data = damaged(json.dumps(RECORDS).encode(), edits)
    if streams := read_or_none(write(folder, data)):
        assert streams["log"] == [(one["seq"], one["name"], one.get("payload")) for one in json.loads(data)]


@given(EDITS)
@settings(max_examples=400)
def test_damaged_msgpack_is_refused_or_read_as_msgpack_reads_it(folder, edits):
    data = damaged(FORMS[3](RECORDS), edits)
    if streams := read_or_none(write(folder, data)):
        unpacker = msgpack.Unpacker(strict_map_key=False)
        unpacker.feed(data)
        assert same(
            [event[1:] for event in streams["log"]], [(one["name"], one.get("payload")) for one in unpacker]
        )


@given(EDITS, st.sampled_from(FORMS))
@settings(max_examples=200)
def test_damaged_gzip_never_gives_other_events(folder, edits, form):
    whole = read_streams(write(folder, RECORDS))
    assert read_or_none(write(folder, damaged(gzip.compress(form(RECORDS), mtime=0), edits))) in (None, whole)


@given(EDITS)
@settings(max_examples=400)
def test_a_damaged_export_is_recorded_or_refused(folder, edits):
    path = write(folder, damaged((ROOT / "tests/golden/export/v1.jsonl").read_bytes(), edits))
    try:
        fingerprint = ReplayHarness(Tally).record(path)
    except ReplayProofError:
        return
    ReplayHarness(Tally).verify(export(path, folder / "again.jsonl"), fingerprint)
