"""Records from CSV or TSV, as database tools and spreadsheets save it. An empty cell is None."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from lzreplay._base.text import count
from lzreplay._sources.csv_dialects import (
    Header,
    backslashes_are_escapes,
    find_header,
    quotes_cells,
    unescape,
)
from lzreplay._sources.layout import WHOLE_RECORD
from lzreplay._sources.records import MAX_RECORD_BYTES, READABLE, TOO_LARGE, BadRecord, CutShort
from lzreplay.errors import ReplayUsageError

if TYPE_CHECKING:
    from lzreplay._sources.reader import RecordReader

_MOST_LINES_ABOVE_ROWS = 30
_LONGEST_HEADER = 2**17
_DIGITS_IN_ANY_FLOAT = 15
_PSQL_FOOTER = re.compile(r"\((\d+) rows?\)")
_DAMAGE = re.compile(r"-?\d(?:[.,]\d+)?E\+(?:1[1-9]|[2-9]\d)|#{3,}|#(?:NAME\?|VALUE!|REF!|NUM!|DIV/0!)")
_CHANGED_TIME = re.compile(r"\d+[/.]\d+[/.]\d+.*|\d+-\d+-\d+ \d+:\d\d|\d+:\d\d\.\d|\d+-[A-Z][a-z]{2}.*")
_LOCAL_NUMBER = re.compile(r"-?\d[\d.\s]*,\d[\d,]*(?:\.\d+)?|TRUE|FALSE")
# As MySQL's tools, SQL Server's and others write a null.
_NULLS = ("NULL", r"\N")
_EXPORT_AGAIN = "Export the table again, and do not save it from a spreadsheet."

# Given a cell and its column, it returns the field's value, or raises.
Check = Callable[[str, str], str | None]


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
            yield from self._records(header)
        except csv.Error as error:
            problem = CutShort if "end of data" in str(error) else BadRecord
            raise problem(
                f"not valid CSV: {str(error).partition(' - ')[0]}. Check this row's quotes."
            ) from None
        finally:
            csv.field_size_limit(limit)

    def _records(self, header: Header) -> Iterator[dict[str, Any]]:
        self._line = header.line + 1
        columns = self._columns(header)
        width = max(position for position, column in enumerate(header.columns, 1) if column)
        checks = self._checks(columns)
        rows_read = 0
        for row in self._rows(header):
            if not any(map(str.strip, row)) or (
                row[0].strip() == header.columns[0] and _repeats(row, header)
            ):
                continue
            if len(row) == 1 and (footer := _PSQL_FOOTER.fullmatch(row[0])) and int(footer[1]) == rows_read:
                continue
            if len(row) < width or any(row[len(columns) :]):
                raise BadRecord(
                    f"this row has {count(len(row), 'cell')}, and the header on line {header.line + 1} has "
                    f"{width}. Check its quotes, and that {header.separator!r} separates its cells."
                )
            record = {
                column: cell or None
                for column, title, cell in zip(columns, header.columns, row, strict=False)
                if title or cell
            }
            for column, check in checks:
                if cell := record.get(column):
                    record[column] = check(cell, column)
            rows_read += 1
            yield record

    def _rows(self, header: Header) -> Iterator[list[str]]:
        def lines() -> Iterator[str]:
            return islice(self._lines(), header.line + 1, None)

        self._line = 0
        is_quoted = quotes_cells(lines(), header.separator)
        if (backslashes := self._options.get("backslashes")) not in (None, "escapes", "text"):
            raise ReplayUsageError(f"--backslashes is escapes or text, not {backslashes!r}")
        self._line = header.line + 1
        is_escaped = header.separator == "\t" and (
            backslashes == "escapes" if backslashes else not is_quoted and backslashes_are_escapes(lines())
        )
        rows = csv.reader(
            self._whole(lines()),
            delimiter=header.separator,
            quoting=csv.QUOTE_NONE if is_quoted is False or is_escaped else csv.QUOTE_MINIMAL,
            skipinitialspace=header.spaced,
            strict=True,
        )
        self._line += 1
        for row in rows:
            yield list(map(unescape, row)) if is_escaped else row
            self._line = self._lines_read + 1

    def _columns(self, header: Header) -> list[str]:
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

    def _checks(self, columns: list[str]) -> list[tuple[str, Check]]:
        all_fields = self._layout.all_fields
        checks: dict[str, Check] = {}
        for one in all_fields:
            if one.payload == WHOLE_RECORD:
                checks |= dict.fromkeys(columns, _check_value)
            elif self._options.get("payload_format") != "text":
                checks[one.payload] = _check_payload
        for one in all_fields:
            checks |= dict.fromkeys([one.name, *one.streams], _check_label) | {one.seq: _check_seq}
        return [(column, check) for column, check in checks.items() if column in columns]

    def _lines(self) -> Iterator[str]:
        self._lines_read = size = 0
        parts: list[str] = []
        try:
            for chunk in self._text():
                *ended, rest = chunk.split("\n")
                for line in ended:
                    self._lines_read += 1
                    # Files that were joined end to end have a BOM at each joint.
                    yield "".join([*parts, line, "\n"]).removeprefix("\ufeff")
                    parts, size = [], 0
                parts.append(rest)
                if (size := size + len(rest)) > MAX_RECORD_BYTES:
                    raise BadRecord(TOO_LARGE)
        except BadRecord:
            self._line = 0
            raise
        if last := "".join(parts).removeprefix("\ufeff"):
            yield last

    def _whole(self, lines: Iterator[str]) -> Iterator[str]:
        """Half a row can look like a whole one, so a last line with no end is left to its writer."""
        for line in lines:
            if line.endswith("\n") or not self._is_growing():
                yield line


def _repeats(row: list[str], header: Header) -> bool:
    return [cell.strip() for cell in row] == header.columns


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
            f"the column {column!r} has spaces around its value, which may be padding. Remove them."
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
