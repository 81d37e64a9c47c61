"""The frames in lazily's SQLite outbox, as its own `replay_from(0)` gives them."""

from collections.abc import Iterator
from typing import Any

from lzreplay import ReplaySourceError
from lzreplay_adapters.files.layout import Layout
from lzreplay_adapters.files.records import BadRecord
from lzreplay_adapters.files.tagged import lazily_message_type
from lzreplay_adapters.outbox import FRAME
from lzreplay_adapters.outbox.database import Column, Database

FRAMES_TABLE = "reliable_sync_outbox"
_DOCUMENTS_LISTED = 10


class Frames:
    """Each document is a stream, unless one is picked to be the only log."""

    def __init__(self, name: str, database: Database, document: str | None) -> None:
        self._name, self._database, self._document = name, database, document
        self._place = name
        fields = {"payload_format": "text"} | ({} if document else {"stream_field": "document_hash"})
        self.layout = Layout(fields, table=True)

    def place(self) -> str:
        return self._place

    def __iter__(self) -> Iterator[dict[str, Any]]:
        acked = {
            row[0]: row[1] for row in self._rows(f"{FRAMES_TABLE}_cursor", "document_hash", "acked_through")
        }
        documents = set(acked)
        for document, epoch, frame in self._rows(FRAMES_TABLE, "document_hash", "epoch", "frame_json"):
            documents.add(document)
            self._place = f"{self._name}, document {document}, epoch {epoch}"
            if self._document not in (None, document):
                continue
            cursor = acked.get(document, 0)
            if type(epoch) is not int or type(cursor) is not int:
                raise BadRecord("an epoch must be a whole number")
            # An acknowledgement moves the cursor first, and deletes its rows afterwards.
            if epoch > cursor:
                record = {"seq": epoch, "name": FRAME, "payload": _decode(frame)}
                yield record if self._document else record | {"document_hash": document}
        if self._document and self._document not in documents:
            listed = ", ".join(sorted(map(str, documents))[:_DOCUMENTS_LISTED]) or "none"
            raise ReplaySourceError(f"{self._name} has no document {self._document!r}. It has: {listed}")

    def _rows(self, name: str, *columns: str) -> Iterator[Any]:
        table = self._database.table(name)
        if table is None or not {column.name for column in table.columns}.issuperset(columns):
            raise ReplaySourceError(
                f"{self._name} is not a lazily outbox: no table {name} has {', '.join(columns)}"
            )
        return self._database.rows(table, [Column(column, "other") for column in columns], columns[:2])


def _decode(frame: Any) -> Any:
    message_type = lazily_message_type()
    try:
        return message_type.decode_json(frame)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise BadRecord(f"lazily cannot decode the frame: {type(error).__name__}") from None
