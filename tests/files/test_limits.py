import gzip
import json
import tracemalloc

import msgpack
import pytest

from lzreplay import ReplayHarness
from lzreplay._base.json_documents import MAX_NESTING
from lzreplay._sources.log_file import MAX_EXPANDED_BYTES
from lzreplay._sources.records import MAX_RECORD_BYTES
from tests.files.logs import Tally, export, lines, opened, payloads, refusal, write

MIB = 2**20


def nested_json(depth):
    return '{"name": "a", "payload": ' + "[" * depth + "]" * depth + "}\n"


def nested_msgpack(depth):
    return b"\x82\xa4name\xa1a\xa7payload" + b"\x91" * (depth - 1) + b"\x90"


def nested_text(depth):
    return [{"name": "a", "payload": "[" * (depth + 1) + "]" * (depth + 1)}]


@pytest.mark.parametrize("nested", [nested_json, nested_msgpack, nested_text])
def test_nesting_is_read_up_to_the_limit_and_no_further(tmp_path, nested):
    assert payloads(write(tmp_path, nested(MAX_NESTING - 1)), payload_format="json")
    for depth in (MAX_NESTING, 100_000):
        assert "nested deeper than the limit" in refusal(
            write(tmp_path, nested(depth)), payload_format="json"
        )


def test_what_could_not_be_read_back_is_not_exported(tmp_path):
    depth = MAX_NESTING // 2
    path = write(tmp_path, '{"name": "a", "payload": ' + '{"$x": ' * depth + "1" + "}" * depth + "}")
    with pytest.raises(ValueError, match=r"cannot export seq 0 .* nested deeper"):
        export(path, tmp_path / "out.jsonl")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("start", [b'{"name": "a", "payload": "', b"\x81\xa1x\xdb\x7f\xff\xff\xff"])
def test_a_record_past_the_limit_is_refused(tmp_path, start):
    content = gzip.compress(start) + gzip.compress(b"x" * MIB) * (MAX_RECORD_BYTES // MIB + 1)
    assert "larger than the limit of 64 MiB" in refusal(write(tmp_path, content))


def test_a_record_of_some_megabytes_is_read(tmp_path):
    payload = ["é" * MIB, list(range(200_000))]
    assert payloads(write(tmp_path, [{"name": "a", "payload": payload}] * 2)) == [payload] * 2


def test_a_gzip_bomb_is_refused_before_any_of_it_is_parsed(tmp_path):
    content = gzip.compress(b"{not JSON") + gzip.compress(b" " * MIB) * (MAX_EXPANDED_BYTES // MIB + 1)
    assert "expands past the limit of 256 MiB" in refusal(write(tmp_path, content))


FORMS = {
    "lines": lines,
    "array": json.dumps,
    "msgpack": msgpack.packb,
    "gzip": lambda records: gzip.compress(json.dumps(records).encode(), 1),
    "wrapper": lambda records: json.dumps({"events": records}),
    "newest first": lambda records: lines(one | {"seq": 2**70 - n} for n, one in enumerate(records)),
    "csv": lambda records: (
        "id,name,payload\n" + "".join("{id},{name},{payload}\n".format(**one) for one in records)
    ),
}


@pytest.mark.parametrize("encode", FORMS.values(), ids=FORMS)
def test_a_log_is_never_held_whole(tmp_path, encode):
    records = [{"id": n % 50, "name": "a", "payload": "x" * 4000} for n in range(2000)]
    with opened(write(tmp_path, encode(records[:1]))):
        path = write(tmp_path, encode(records))
    tracemalloc.start()
    try:
        with opened(path, stream_field="id") as session:
            streams = session.source.streams(session.stream_ids())
            assert sum(1 for stream in streams for _ in stream.events()) == len(records)
        assert tracemalloc.get_traced_memory()[1] < 3 * MIB
    finally:
        tracemalloc.stop()


def test_large_payloads_after_small_ones_are_not_held_together(tmp_path):
    records = [{"name": "a", "payload": "x" * size} for size in [1] * 256 + [100_000] * 128]
    harness = ReplayHarness(Tally)
    harness.record(write(tmp_path, records[:1]))
    path = write(tmp_path, records)
    tracemalloc.start()
    try:
        harness.verify(path, harness.record(path))
        assert tracemalloc.get_traced_memory()[1] < 10 * MIB
    finally:
        tracemalloc.stop()
