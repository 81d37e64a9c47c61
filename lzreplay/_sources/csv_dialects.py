"""Tell how a table was saved as text: where its header is, and how its cells are split and quoted."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from lzreplay._sources.records import BadRecord
from lzreplay._sources.text_payloads import is_json

_SEPARATORS = ",\t;|"
_DECLARED_SEPARATOR = re.compile(r'(?i)"?sep=(.)"?\W*')
_COLUMN_NAME = re.compile(r"[^\W\d][\w .-]*")
_NEEDLESS_QUOTES = re.compile(r'"[\w.-]+"', re.ASCII)
# The escapes of COPY's text format, of which mysql's batch mode has some.
_ESCAPES = {"\\": "\\", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "0": "\0"}
_ESCAPE = re.compile(r"\\(.?)")
NULL = r"\N"


@dataclass(frozen=True)
class CsvHeader:
    """`line` counts from 0. It is `spaced` if a space follows each separator.

    It is `quoted` if every name is, which shows a writer that quotes all text.
    """

    line: int
    separator: str
    columns: list[str]
    spaced: bool
    quoted: bool


def find_header(
    lines: Sequence[str], name_columns: Collection[str], columns: Collection[str]
) -> CsvHeader | None:
    """The first line with one of `name_columns`, and with another of `columns` or more cells than any title.

    With no such line it is the first of the widest, so that the error can list its columns.
    """
    declared = _DECLARED_SEPARATOR.fullmatch(lines[0].rstrip("\r\n")) if lines else None
    names, wanted = set(map(str.casefold, name_columns)), set(map(str.casefold, columns))
    widest, most = None, 1
    for number, line in enumerate(lines):
        splits = [_split(number, line, separator) for separator in (declared[1] if declared else _SEPARATORS)]
        for header in sorted(splits, key=lambda header: -len(header.columns)):
            named = [column.casefold() for column in header.columns if column]
            if names.intersection(named) and (
                len(wanted.intersection(named)) > 1 or len(named) > most or not widest
            ):
                return header
            if len(named) > most:
                widest, most = header, len(named)
    # The cells of a file with no header are the user's data, which no error may quote.
    is_header = widest and all(_COLUMN_NAME.fullmatch(column) for column in widest.columns if column)
    return widest if is_header else None


def _split(number: int, line: str, separator: str) -> CsvHeader:
    cells: list[str] = []
    with suppress(csv.Error):
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    spaced = 0 < line.count(separator) == line.count(f"{separator} ")
    quoted = line.count('"') >= 2 * sum(map(bool, cells))
    return CsvHeader(number, separator, [cell.strip() for cell in cells], spaced, quoted)


def rows_above(lines: Sequence[str], header: CsvHeader) -> Iterator[list[str]]:
    """Read together and one by one, since an open quote may start a cell of several lines, or be a slip."""
    above = [line for line in lines[: header.line] if not _DECLARED_SEPARATOR.fullmatch(line)]
    for some in (above, *([line] for line in above)):
        yield from csv.reader(some, delimiter=header.separator, skipinitialspace=True)


def quotes_cells(lines: Iterable[str], separator: str) -> bool | None:
    """Whether the writer put cells in quotes, as a doubled quote or bare JSON shows. None if nothing does."""
    if separator not in "\t|":
        return True
    start = f"(?:^|[{separator}])"
    bare_json = re.compile(start + r'[{\[]+ ?"[^"\t|\r\n]').search
    doubled_quote = re.compile(start + r'"[^"\\]*""').search
    for line in lines:
        if (is_quoted := bool(doubled_quote(line))) or bare_json(line):
            return is_quoted
    return None


def may_be_unquoted(lines: Sequence[str], header: CsvHeader) -> bool:
    """Whether the quotes in one row's lines may be part of its values, which would give other events."""
    cells = [line.rstrip("\r\n").split(header.separator) for line in lines]
    if any(len(one) != len(header.columns) for one in cells):
        return False
    is_all_quoted = all(cell.startswith('"') for cell in cells[0] if cell)
    return len(lines) > 1 or (not is_all_quoted and any(map(_NEEDLESS_QUOTES.fullmatch, cells[0])))


def backslashes_are_escapes(lines: Iterable[str]) -> bool:
    """Whether a file with tabs is in COPY's text format. Raises if both readings are possible."""
    is_in_doubt = False
    for line in lines:
        cells = line.rstrip("\r\n").split("\t")
        for cell in (cell for cell in cells if "\\" in cell):
            if cell == NULL:
                return True
            if any(letter not in _ESCAPES for letter in _ESCAPE.findall(cell)):
                return False
            as_text, as_escapes = (is_json(text, json.JSONDecoder()) for text in (cell, unescape(cell)))
            if as_text != as_escapes:
                return as_escapes
            is_in_doubt = True
    if is_in_doubt:
        raise BadRecord(
            "its backslashes can be read in two ways. Give --backslashes escapes if COPY's text format or "
            "mysql wrote it, and --backslashes text if not."
        )
    return False


def unescape(cell: str) -> str:
    try:
        return _ESCAPE.sub(lambda escape: _ESCAPES[escape[1]], cell)
    except KeyError:
        raise BadRecord("a backslash here starts no escape. To keep it, give --backslashes text.") from None
