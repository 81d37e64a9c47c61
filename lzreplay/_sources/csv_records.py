"""Records from CSV or TSV, as database tools and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from lzreplay._base.text import count
from lzreplay._sources.csv_dialects import (
    NULL,
    CsvHeader,
    backslashes_are_escapes,
    find_header,
    may_be_unquoted,
    quotes_cells,
    rows_above,
    unescape,
)
from lzreplay._sources.layout import WHOLE_RECORD
from lzreplay._sources.records import MAX_RECORD_BYTES, READABLE, TOO_LARGE, BadRecord, CutShort
from lzreplay._sources.text_payloads import is_json
from lzreplay.errors import ReplayUsageError

if TYPE_CHECKING:
    from lzreplay._sources.reader import RecordReader

_MOST_LINES_ABOVE_ROWS = 30
_LONGEST_HEADER = 2**17
_DIGITS_IN_ANY_FLOAT = 15
_LINE_ENDS = ("\n", "\r")
_PSQL_FOOTER = re.compile(r"\((\d+) rows?\)")
_DAMAGE = re.compile(r"-?\d(?:[.,]\d+)?E\+(?:1[1-9]|[2-9]\d)|#{3,}|#(?:NAME\?|VALUE!|REF!|NUM!|DIV/0!)")
_CHANGED_TIME = re.compile(r"\d+[/.]\d+[/.]\d+.*|\d+-\d+-\d+ \d+:\d\d|\d+:\d\d\.\d|\d+-[A-Z][a-z]{2}.*")
_LOCAL_NUMBER = re.compile(r"-?\d[\d.\s]*,\d[\d,]*(?:\.\d+)?|TRUE|FALSE")
# As MySQL's tools, SQL Server's and others write a null.
_NULLS = ("NULL", NULL)
_EXPORT_AGAIN = "Export the table again, and do not save it from a spreadsheet."

# Given a cell and its column, it returns the field's value, or raises.
_CellCheck = Callable[[str, str], str | None]


class CsvRecords:
    """`text` reads the file from its start at each call."""

    def __init__(
        self,
        name: str,
        text: Callable[[], Iterator[str]],
        reader: "RecordReader",
        is_growing: Callable[[], bool],
    ) -> None:
        self._name, self._text, self._is_growing = name, text, is_growing
        self._layout, self._options = reader.layout, reader.request.options
        all_fields = reader.layout.all_fields
        self._wanted = {name for one in all_fields for name in (*one.read, *one.branches, *one.shape.marks)}
        self._line = self._lines_read = 0

    def place(self) -> str:
        return f"{self._name}:{self._line or self._lines_read + 1}"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # The limit is the whole process's, and by default far below ours.
        limit = csv.field_size_limit(MAX_RECORD_BYTES)
        try:
            start = [line[:_LONGEST_HEADER] for line in islice(self._lines(), _MOST_LINES_ABOVE_ROWS)]
            self._lines_read = 0
            if not (header := find_header(start, self._layout.name_keys(), self._wanted)):
                raise BadRecord(f"this is neither JSON nor a header that names columns. {READABLE}")
            yield from self._records(header, rows_above(start, header))
        except csv.Error as error:
            problem = CutShort if "end of data" in str(error) else BadRecord
            raise problem(
                f"not valid CSV: {str(error).partition(' - ')[0]}. Check this row's quotes."
            ) from None
        finally:
            csv.field_size_limit(limit)

    def _records(self, header: CsvHeader, above: Iterable[list[str]]) -> Iterator[dict[str, Any]]:
        self._line = header.line + 1
        columns = self._columns(header)
        width = max(position for position, column in enumerate(header.columns, 1) if column)
        if any(self._may_be_record(row, columns, width) for row in above):
            raise BadRecord(
                "a row above this header may be an event. Put the header first, or remove the title."
            )
        checks = self._checks(columns)
        titles = [column.casefold() for column in header.columns]
        telling = {column.casefold() for column in self._wanted.intersection(columns)}
        telling = telling if len(telling) > 1 else set(titles)
        rows_read = 0
        for row in self._rows(header):
            plain = [cell.strip().casefold() if cell else "" for cell in row]
            if not any(plain) or (plain == titles and width > 1):
                continue
            if telling.issubset(plain):
                raise BadRecord(
                    f"this looks like a second header, after that on line {header.line + 1}. "
                    "Give each export as a file of its own."
                )
            if len(row) == 1 and (footer := _PSQL_FOOTER.fullmatch(plain[0])) and int(footer[1]) == rows_read:
                continue
            if len(row) < width or any(row[len(columns) :]):
                raise BadRecord(
                    f"this row has {count(len(row), 'cell')}, and the header on line {header.line + 1} has "
                    f"{width}. Check its quotes, and that {header.separator!r} separates its cells."
                )
            record = {
                column: cell
                for column, title, cell in zip(columns, header.columns, row, strict=False)
                if title or cell
            }
            for column, check in checks:
                if cell := record.get(column):
                    record[column] = check(cell, column)
            rows_read += 1
            yield record

    def _may_be_record(self, row: list[str], columns: list[str], width: int) -> bool:
        filled = {column: cell for column, cell in zip(columns, row, strict=False) if cell.strip()}
        if seqs := {one.seq for one in self._layout.all_fields}.intersection(columns):
            return len(filled) > 1 and any(filled.get(seq, "")[:1].isdigit() for seq in seqs)
        return len(row) >= width and not self._layout.name_keys().isdisjoint(filled)

    def _rows(self, header: CsvHeader) -> Iterator[Sequence[str | None]]:
        def lines() -> Iterator[str]:
            return islice(self._lines(), header.line + 1, None)

        self._line = 0
        is_quoted = header.quoted or quotes_cells(lines(), header.separator)
        if (backslashes := self._options.get("backslashes")) not in (None, "escapes", "text"):
            raise ReplayUsageError(f"--backslashes is escapes or text, not {backslashes!r}")
        self._line = header.line + 1
        is_escaped = header.separator == "\t" and (
            backslashes == "escapes" if backslashes else not is_quoted and backslashes_are_escapes(lines())
        )
        split = partial(
            csv.reader,
            delimiter=header.separator,
            quoting=csv.QUOTE_NONE if is_quoted is False or is_escaped else csv.QUOTE_MINIMAL,
            skipinitialspace=header.spaced,
            strict=True,
        )
        self._line += 1
        row_lines: list[str] = []
        for row in split(self._whole(lines(), row_lines)):
            if is_escaped:
                yield [None if cell == NULL else unescape(cell) for cell in row]
            elif is_quoted is None and may_be_unquoted(row_lines, header):
                raise BadRecord(
                    "this row's quotes may enclose a cell or be part of its text. Give --backslashes escapes "
                    "if COPY's text format or mysql wrote it. If not, export the table with commas."
                )
            else:
                # Databases write "" for empty text, and nothing for null. Doubled, the quotes stay in sight.
                shown = row
                if "" in row and not header.quoted:
                    shown = next(split(line.replace('""', '""""') for line in row_lines))
                yield [cell if mark else None for cell, mark in zip(row, shown, strict=True)]
            row_lines.clear()
            self._line = self._lines_read + 1

    def _columns(self, header: CsvHeader) -> list[str]:
        """The header's names, spelt as the options spell them where only the letter case differs."""
        spellings = {name.casefold(): name for name in sorted(self._wanted.difference(header.columns))}
        columns = [
            spellings.get(column.casefold(), column) or f"column {position}"
            for position, column in enumerate(header.columns, 1)
        ]
        if len(set(columns)) < len(columns):
            repeated = next(column for column in columns if columns.count(column) > 1)
            raise BadRecord(f"the header has the column {repeated!r} twice")
        return columns

    def _checks(self, columns: list[str]) -> list[tuple[str, _CellCheck]]:
        all_fields = self._layout.all_fields
        checks: dict[str, _CellCheck] = {}
        for one in all_fields:
            if one.payload == WHOLE_RECORD:
                checks |= dict.fromkeys(columns, _check_value)
            elif self._options.get("payload_format") == "json":
                checks[one.payload] = self._check_json
            elif self._options.get("payload_format") != "text":
                checks[one.payload] = _check_payload
        for one in all_fields:
            checks |= dict.fromkeys([one.name, *one.streams], _check_label) | {one.seq: _check_seq}
        return [(column, check) for column, check in checks.items() if column in columns]

    def _check_json(self, cell: str, column: str) -> str | None:
        """A JSON column may hold its JSON within a string, which is decoded as it is from the table."""
        if cell.startswith(('"{', '"[')) and is_json(cell, decoder := self._layout.decoder):
            return inner if is_json(inner := decoder.decode(cell), decoder) else cell
        return _check_payload(cell, column)

    def _lines(self) -> Iterator[str]:
        self._lines_read = size = 0
        parts: list[str] = []
        try:
            for chunk in self._text():
                for line in io.StringIO(chunk, newline=""):
                    parts.append(line)
                    if line.endswith(_LINE_ENDS):
                        self._lines_read += 1
                        # Files that were joined end to end have a BOM at each joint.
                        yield "".join(parts).removeprefix("\ufeff")
                        parts, size = [], 0
                    elif (size := size + len(line)) > MAX_RECORD_BYTES:
                        raise BadRecord(TOO_LARGE)
        except BadRecord:
            self._line = 0
            raise
        if last := "".join(parts).removeprefix("\ufeff"):
            yield last

    def _whole(self, lines: Iterator[str], seen: list[str]) -> Iterator[str]:
        """Leave out an unended last line of a file that is still growing: half a row can look whole."""
        for line in lines:
            if line.endswith(_LINE_ENDS) or not self._is_growing():
                seen.append(line)
                yield line


def _check_value(cell: str, column: str) -> str:
    if _DAMAGE.fullmatch(cell):
        raise BadRecord(
            f"the column {column!r} holds what a spreadsheet leaves of a value, such as 1.23E+18 for a long "
            f"number. {_EXPORT_AGAIN}"
        )
    return cell


def _check_payload(cell: str, column: str) -> str | None:
    if _LOCAL_NUMBER.fullmatch(cell):
        raise BadRecord(
            f"the column {column!r} holds a value as a spreadsheet shows it, such as 1,5 or TRUE. "
            f"{_EXPORT_AGAIN} If it is meant as text, give --payload-format text."
        )
    return None if cell in _NULLS else _check_value(cell, column)


def _check_label(cell: str, column: str) -> str:
    if cell != cell.strip():
        raise BadRecord(
            f"the column {column!r} has spaces around its value, which may be padding. Export it trimmed, "
            "as a char(n) needs, or keep the spaces by exporting JSON or reading the table with --table."
        )
    return _check_value(cell, column)


def _check_seq(cell: str, column: str) -> str:
    if not cell.isdigit():
        _check_value(cell, column)
        if _CHANGED_TIME.fullmatch(cell):
            raise BadRecord(
                f"the column {column!r} holds a time as a spreadsheet shows it, and not in ISO 8601 with "
                f"its seconds. {_EXPORT_AGAIN}"
            )
    # pandas gives whole numbers a point, in a column that it holds as floats.
    return cell.removesuffix(".0") if len(cell) <= _DIGITS_IN_ANY_FLOAT else cell
