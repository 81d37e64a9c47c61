"""A table saved as text gives the events of the table, or an error that names the cause."""

import csv
import gzip
import io
import os
import time
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lzreplay import ReplayHarness
from lzreplay._sources import log_file
from tests.files.logs import Tally, payloads, read, read_streams, refusal, same, write

# One table, as psql, sqlite3 and Gnumeric wrote it.
TABLE = Path(__file__).parent / "exports" / "table"
ROWS = [
    ["seq", "name", "payload"],
    ["1", "opened", '{"who": "Zoë, \\"Z\\"",\n "n": 1.5}'],
    ["7", "closed", ""],
]
EVENTS = [(1, "opened", {"who": 'Zoë, "Z"', "n": 1.5}), (7, "closed", None)]


@pytest.fixture(autouse=True, scope="module")
def no_wait_for_a_writer():
    with mock.patch.object(log_file, "WRITER_PATIENCE_S", 0):
        yield


def saved(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


CLEAN = saved()
SAVED = {
    "clean": CLEAN,
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "pipes": saved(delimiter="|"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN[:-1],
    "bom": CLEAN.encode("utf-8-sig"),
    "unicode text from excel": saved(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "gzipped": gzip.compress(CLEAN.encode()),
    "sep line": "sep=:\n" + saved(delimiter=":"),
    "upper case": saved([["SEQ", "Name", " PAYLOAD "], *ROWS[1:]]),
    "title": "Events of the shop\nExported by, the night job\n\n" + CLEAN,
    "title with commas": "Events, of the shop, 2 May, 2024\n" + saved(delimiter=";"),
    "title in a sheet": saved([["Events", "", ""], ["", "", ""], *ROWS], delimiter=";"),
    "empty rows": saved([[], ROWS[0], ["", "", ""], ROWS[1], [], [" "], ROWS[2], ["", "", ""]]),
    "empty columns": saved([["", *row, "", ""] for row in ROWS]),
    "index from pandas": saved([[number or "", *row] for number, row in enumerate(ROWS)]),
    "space after commas": "seq, name, payload\n"
    '1, opened, "{""who"": ""Zoë, \\""Z\\"""", ""n"": 1.5}"\n7, closed, \n',
    "joined files": saved(ROWS[:2]).encode("utf-8-sig") + saved(ROWS[::2]).encode("utf-8-sig"),
    "joined, in another case": saved([*ROWS[:2], ["SEQ", "Name", "Payload"], ROWS[2]]),
    "doubled cr": saved(lineterminator="\r\r\n"),
    "dated title": "2024-05-02,,\n" + CLEAN,
    "null spelt out": CLEAN.replace("closed,", "closed,NULL"),
    "tabs with a null first": saved([ROWS[0], ["7", "closed", r"\N"], ROWS[1]], delimiter="\t"),
    "seqs as floats": CLEAN.replace("7,", "7.0,"),
    "newest first": saved([ROWS[0], ROWS[2], ROWS[1]]),
}


@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved_it_gives_the_same_events(tmp_path, form):
    assert same(read(write(tmp_path, SAVED[form], "any name")), EVENTS)


@pytest.mark.parametrize("path", sorted(TABLE.iterdir()), ids=lambda path: path.name)
def test_each_tools_export_of_a_table_has_the_digests_of_its_json_lines(path):
    assert same(
        read_streams(path, stream_field="owner"), read_streams(TABLE / "psql.jsonl", stream_field="owner")
    )
    harness = ReplayHarness(Tally, seq_field="seq")
    harness.verify(path, harness.record(TABLE / "psql.jsonl"))


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (CLEAN.encode("cp1252"), 2, "Save the file as UTF-8"),
        (CLEAN + "8,paid\n", 5, "has 2 cells, and the header on line 1 has 3"),
        (CLEAN + "8,paid,[1,2]\n", 5, "has 4 cells"),
        (CLEAN + "8;paid;1\n", 5, "',' separates"),
        (CLEAN + "(3 rows)\n", 5, "has 1 cell"),
        (CLEAN + '8,paid,"[1\n9,paid,2\n', 5, "not valid CSV"),
        (CLEAN + '8,paid,"a"b\n', 5, "not valid CSV"),
        (CLEAN + "8,paid,plain words\n", 5, "--payload-format text"),
        (CLEAN + "7,paid,1\n", 5, "seq 7 appears twice"),
        (CLEAN + ",paid,1\n", 5, "the seq in 'seq' is null"),
        (CLEAN + "8,paid ,1\n", 5, "spaces around"),
        (CLEAN + "1.23E+18,paid,1\n", 5, "spreadsheet"),
        (CLEAN + '"1,23E+18",paid,1\n', 5, "spreadsheet"),
        (CLEAN + "8,paid,1.23E+18\n", 5, "spreadsheet"),
        ("seq;name;payload\n1;paid;1.234,5\n", 2, "spreadsheet"),
        ("seq,name,payload\n1,paid,TRUE\n", 2, "spreadsheet"),
        (CLEAN + "8,#NAME?,1\n", 5, "spreadsheet"),
        (CLEAN + "1/2/2024 10:00,paid,1\n", 5, "spreadsheet"),
        (CLEAN + "2024-01-02 10:00,paid,1\n", 5, "spreadsheet"),
        (CLEAN + "23:42.3,paid,1\n", 5, "spreadsheet"),
        (CLEAN + "12-2023,paid,1\n", 5, "must be a whole number"),
        ("0,paid,4242\n" + CLEAN, 2, "a row above this header"),
        ("0,paid\n" + CLEAN, 2, "a row above this header"),
        ('"Title\n0,paid,4242\n' + CLEAN, 3, "a row above this header"),
        ('"two\nlines",paid\npayload,name\nx,paid\n', 3, "a row above this header"),
        ("name,payload\na,x\npayload,name\ny,b\n", 3, "second header"),
        ("name\na\nName\n", 3, "second header"),
        ('name\tpayload\na\t"Big\nb\tpipe 6"\n', 2, "--backslashes escapes"),
        ('name\tpayload\na\t"4242"\n', 2, "--backslashes escapes"),
        ("seq,name,payload,Name,name\n", 1, "'name' twice"),
        ("seq,type,payload\n1,name,2\n", 2, "--name-field type"),
        ("1,paid,card 4242\n2,paid,card 4242\n", 1, "nor a header"),
        ("seq\tname\tpayload\n1\ta\tC:\\\\dir\n", 1, "--backslashes"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_what_would_be_a_guess_is_refused_with_its_line(tmp_path, content, line, cause):
    path = write(tmp_path, content)
    message = refusal(path)
    assert message.startswith(f"{path}:{line}: ")
    assert cause in message
    assert "4242" not in message.removeprefix(str(path))


def test_long_ids_that_a_spreadsheet_rounded_do_not_merge_streams(tmp_path):
    path = write(tmp_path, "id,name\n1.23457E+17,a\n1.23457E+17,b\n")
    assert "spreadsheet" in refusal(path, stream_field="id")


def test_the_user_settles_what_backslashes_are(tmp_path):
    path = write(tmp_path, "name\tpayload\na\tC:\\\\dir\n")
    assert payloads(path, backslashes="text") == ["C:\\\\dir"]
    assert payloads(path, backslashes="escapes") == ["C:\\dir"]


def test_a_path_leads_into_a_column_of_json_and_a_row_can_be_the_payload(tmp_path):
    path = write(tmp_path, saved([["Body", "n"], ['{"type": "a", "data": "5"}', "007"]]))
    assert read(path, name_field="body.type", payload_field="body.data") == [(0, "a", "5")]
    assert payloads(path, name_field="Body.type", payload_field=".")[0]["n"] == "007"


def test_a_large_cell_is_read_and_the_limit_of_csv_is_put_back(tmp_path):
    limit = csv.field_size_limit()
    assert payloads(write(tmp_path, "name,payload\na," + "x" * (limit + 1) + "\n")) == ["x" * (limit + 1)]
    assert csv.field_size_limit() == limit


def test_half_a_row_is_left_to_its_writer(tmp_path, monkeypatch):
    path = write(tmp_path, "name,payload\na,1\nb,12")
    monkeypatch.setattr(log_file, "WRITER_PATIENCE_S", 60)
    monkeypatch.setattr(time, "sleep", lambda _: path.write_text("name,payload\na,1\nb,123"))
    assert payloads(path) == [1]
    os.utime(path, (0, 0))
    assert payloads(path) == [1, 123]


@pytest.mark.parametrize(
    ("content", "options"),
    [('name,payload\na,""\nb,\n', {}), ("name\tpayload\na\t\nb\t\\N\n", {"backslashes": "escapes"})],
)
def test_empty_text_is_not_null_where_the_file_tells_them_apart(tmp_path, content, options):
    assert payloads(write(tmp_path, content), **options) == ["", None]


def test_a_quoted_cell_of_several_lines_is_read_where_they_cannot_be_rows(tmp_path):
    assert payloads(write(tmp_path, 'name\tpayload\na\t"one\ntwo"\nb\t"x, y"\n')) == ["one\ntwo", "x, y"]


def test_json_within_a_json_string_is_decoded_on_request(tmp_path):
    path = write(tmp_path, saved([["name", "payload"], ["a", '"[1]"'], ["b", '"[x"']]))
    assert payloads(path) == ["[1]", "[x"]
    assert payloads(path, payload_format="json") == [[1], "[x"]


@example(["a\t{", "\n["], "\t", "\n")
@example(["a\r\nb\rc\n"], ",", "\r\n")
@given(
    st.lists(st.text('ab,;|\t"\r\n é{', min_size=1), min_size=1, max_size=3),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_text_survives_whatever_the_separator_and_line_end(tmp_path_factory, cells, separator, end):
    rows = [["name", "payload"], *(["a", cell] for cell in cells)]
    content = saved(rows, delimiter=separator, lineterminator=end, quoting=csv.QUOTE_ALL)
    path = write(tmp_path_factory.getbasetemp(), content, "any.csv")
    with mock.patch.object(log_file, "CHUNK_BYTES", 20):
        assert payloads(path, payload_format="text") == cells
