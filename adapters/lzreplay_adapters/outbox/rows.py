"""The rows of an outbox table as records."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from lzreplay_adapters.files.fields import show
from lzreplay_adapters.files.json_values import parse_text
from lzreplay_adapters.files.layout import Layout
from lzreplay_adapters.files.records import BadRecord
from lzreplay_adapters.outbox.database import Database, Table


class TableRows:
    """A column that no option names is not read, and stands as None."""

    def __init__(self, name: str, database: Database, table: Table, options: Mapping[str, Any]) -> None:
        self._name, self._database, self._table = f"{name}, table {table.name}", database, table
        holds = {column.name: column.holds for column in table.columns}
        if "seq" not in holds and [holds[name] for name in table.key] == ["integer"]:
            options = {"seq_field": table.key[0], **options}
        is_text = holds.get(options.get("payload_field", "payload")) == "other"
        self.layout = Layout(options, table=True, decode_text=is_text)
        seq = options.get("seq_field", "seq")
        self._order = [seq] if holds.get(seq) in ("integer", "other") else table.key
        self._record: dict[str, Any] = {}
        self._number = 0

    def place(self) -> str:
        known = self._table.key or self._order
        which = ", ".join(f"{name} {show(self._record[name])}" for name in known if name in self._record)
        return f"{self._name}, the row with {which}" if which else f"{self._name}, row {self._number:,}"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        table = self._table
        columns = [
            column for column in table.columns if self.layout.reads(column.name) or column.name in table.key
        ]
        columns = columns or table.columns
        names = [column.name for column in columns]
        holding_json = [column.name for column in columns if column.holds == "json"]
        blank: dict[str, Any] = dict.fromkeys(column.name for column in table.columns)
        self._number = 1
        for row in self._database.rows(table, columns, self._order):
            self._record = record = blank | dict(zip(names, row, strict=True))
            for name in holding_json:
                if type(record[name]) is str:
                    record[name] = _parse(record[name], name, self.layout.decoder)
            yield record
            self._record = {}
            self._number += 1


def _parse(text: str, column: str, decoder: json.JSONDecoder) -> Any:
    try:
        return parse_text(text, decoder)
    except json.JSONDecodeError as error:
        raise BadRecord(f"the column {column!r} is not valid JSON: {error}") from None
