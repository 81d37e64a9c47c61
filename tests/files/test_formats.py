import gzip
import json
import os
import threading
from decimal import Decimal

import msgpack
import pytest

from lzreplay import ReplayEvent, ReplayHarness, ReplayLog, ReplayLogMismatchError
from tests.files.logs import EVENTS, RECORDS, Tally, lines, payloads, read, refusal, same, write

TEXT = lines(RECORDS)
PACKED = b"".join(map(msgpack.packb, RECORDS))
SAVED = {
    "json lines": TEXT.encode(),
    "no last newline": TEXT[:-1].encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "doubled cr": TEXT.replace("\n", "\r\r\n").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "joined files with boms": b"".join(lines([record]).encode("utf-8-sig") for record in RECORDS),
    "utf-16 from powershell": ("\ufeff" + TEXT.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16 big endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "utf-16 with no bom": TEXT.encode("utf-16-le"),
    "utf-32": TEXT.encode("utf-32"),
    "blank lines": ("\n \t\n" + TEXT.replace("\n", "\n\n  ")).encode(),
    "escaped": "\n".join(map(json.dumps, RECORDS)).encode(),
    "sorted keys": "\n".join(json.dumps(record, sort_keys=True) for record in RECORDS).encode(),
    "indented by jq": "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
    "array": json.dumps(RECORDS).encode(),
    "indented array": json.dumps(RECORDS, indent=4).encode("utf-8-sig"),
    "pages of arrays": f"{json.dumps(RECORDS[:1])}\n[]\n{json.dumps(RECORDS[1:])}".encode(),
    "msgpack": PACKED,
    "msgpack array": msgpack.packb(RECORDS),
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzipped"])
@pytest.mark.parametrize("form", SAVED)
def test_every_form_has_the_digest_of_the_log_in_memory(tmp_path, form, compress):
    path = write(tmp_path, compress(SAVED[form]), "any name")
    assert same(read(path), EVENTS)
    log = ReplayLog(ReplayEvent(*event) for event in EVENTS)
    assert ReplayHarness(Tally).record(path).log_digest == log.digest


def test_gzip_members_that_were_appended_are_all_read(tmp_path):
    assert read(write(tmp_path, b"".join(gzip.compress(lines([one]).encode()) for one in RECORDS))) == EVENTS


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_a_pipe_is_read_once_and_replayed_twice(tmp_path):
    fingerprint = ReplayHarness(Tally).record(write(tmp_path, RECORDS))
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[gzip.compress(TEXT.encode())])
    writer.start()
    ReplayHarness(Tally).verify(pipe, fingerprint)
    writer.join()


GOOD = '{"name": "a", "payload": 1}\n'


@pytest.mark.parametrize(
    ("content", "place", "cause"),
    [
        (GOOD + '\n{"name": "a", "payload": }\n' + GOOD, ":3:", "not valid JSON"),
        (GOOD + '{"name": "a", "payload": 1\n' + GOOD, ":2:", "on line 3"),
        (GOOD + '{"name": "a", "payload": 1\n', ":2:", "ends inside this record"),
        (GOOD + '{"name": "a", "payl', ":2:", "ends inside this record"),
        (GOOD + "{'name': 'a'}\n", ":2:", "double quotes"),
        (GOOD + "oops", ":2:", "not valid JSON"),
        (GOOD + "\0" * 100, ":2:", "not valid JSON"),
        (GOOD + "12\n", ":2:", "must be an object"),
        (GOOD + '{"name": "a", "payload": {"x": 1, "x": 2}}\n', ":2:", "'x' appears twice"),
        (GOOD + '{"name": "a", "payload": ' + "9" * 5000 + "}\n", ":2:", "digits"),
        (GOOD + '{"name": "a", "payload": 1e99999999999999999999}\n', ":2:", "out of range"),
        (GOOD * 9000 + "{]\n", ":9001:", "not valid JSON"),
        (GOOD.encode() * 9000 + '{"name": "é"}\n'.encode("cp1252"), ":9001:", "Save the file as UTF-8"),
        (f"[{GOOD},{GOOD}", ":3", "closing ]"),
        (f"[{GOOD}{GOOD}]", ":2", "a , or ] must follow"),
        (f"[{GOOD},]", ":2 (record 2)", "not valid JSON"),
        ('[{"name": "a"}, {"name": ""}]', ":1 (record 2)", "non-empty text"),
        ("some words\nand more\n", ":1:", "A log file is JSON Lines"),
        (PACKED[:-3], ": record 3, at byte", "ends inside this record"),
        (PACKED + b"\xc1", ": record 4,", "not valid msgpack"),
        (PACKED + b"\x81\xa1\xff\x01", ": record 4,", "not valid UTF-8"),
        (PACKED + b"\x81\x90\x01", ": record 4,", "as a key"),
        (PACKED + b"\x82\xa1x\x01\xa1x\x02", ": record 4,", "'x' appears twice"),
        (PACKED + b"\x81\xa1x\xdd\x03\xff\xff\xff", ": record 4,", "ends inside this record"),
        (b"\x94" + PACKED, ": record 4,", "the array's 4 records"),
        (gzip.compress(TEXT.encode())[:-9], ":", "cut short"),
        (gzip.compress(TEXT.encode())[:-8] + bytes(8), ":", "damaged"),
        (gzip.compress(gzip.compress(b"{}")), ":", "gzipped twice"),
        (b"PK\x03\x04 and so on", ":", "a zip archive"),
        ("version https://git-lfs.github.com/spec/v1\n", ":", "git lfs pull"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) and value.isprintable() else "",
)
def test_a_bad_record_is_reported_with_its_place_and_cause(tmp_path, content, place, cause):
    path = write(tmp_path, content)
    os.utime(path, (0, 0))
    message = refusal(path)
    assert message.startswith(f"{path}{place}")
    assert cause in message


@pytest.mark.parametrize("content", ["", "\n \n", "[]", "\ufeff", b"\x90", gzip.compress(b"", mtime=0)])
def test_a_file_with_no_events_is_an_error(tmp_path, content):
    assert "has no events" in refusal(write(tmp_path, content))


def test_what_is_not_a_file_is_explained_and_nothing_is_created(tmp_path):
    assert "No such file" in refusal(tmp_path / "missing.db")
    assert "holds no files" in refusal(tmp_path)
    message = refusal("kafka://me:hunter2@localhost/topic")
    assert "no adapter reads kafka://" in message
    assert "hunter2" not in message
    assert not list(tmp_path.iterdir())


def number_log(folder, text):
    return write(folder, f'{{"name": "a", "payload": {text}}}\n')


@pytest.mark.parametrize(
    "text",
    ["0.1", "1.50", "0.10000000000000001", "0.100000000000000000000", "1E+2", "-0.0", "5e-324", "0e999"],
)
def test_a_number_that_a_float_holds_is_a_float(tmp_path, text):
    assert same(payloads(number_log(tmp_path, text)), [float(text)])


@pytest.mark.parametrize(
    ("text", "other"),
    [("0.12345678901234567890123", "0.12345678901234567890124"), ("1e999", "2e999"), ("1e-999", "0.0")],
)
def test_digits_that_a_float_would_lose_still_count(tmp_path, text, other):
    (number,) = payloads(number_log(tmp_path, text))
    assert number + 1.0 == float(text) + 1.0
    assert Decimal(str(number)) == Decimal(text)
    fingerprint = ReplayHarness(Tally).record(number_log(tmp_path, text))
    with pytest.raises(ReplayLogMismatchError):
        ReplayHarness(Tally).verify(number_log(tmp_path, other), fingerprint)


def test_msgpack_keeps_its_own_types(tmp_path):
    payload = {1: b"\xff", "at": msgpack.Timestamp(1, 999), "ext": msgpack.ExtType(5, b"x")}
    path = write(tmp_path, msgpack.packb({"name": "a", "payload": payload}))
    assert ReplayHarness(Tally).record(path).log_digest == ReplayLog.from_records([("a", payload)]).digest
