"""All that an adapter may import, beside `lzreplay` itself. docs/adapters.md is the guide.

An adapter is a class, named by an entry point of the group `lzreplay.adapters`:

- a `RecordReader` yields records, from a file, a table or a broker;
- a `Source` reads a store by stream;
- a `Driver` replays a kind of subject.

The other names are what such classes commonly need. Each loads on first use.
"""

from typing import TYPE_CHECKING

from lzreplay import _lazy_names

if TYPE_CHECKING:
    from lzreplay.atomic import atomic_path, atomic_write, refuse_existing
    from lzreplay.encoding import Encoder, attributes
    from lzreplay.encoding.forms import class_name
    from lzreplay.fingerprint.divergence import SOLE_STREAM
    from lzreplay.fingerprint.labels import OPTIONAL, LabelRules
    from lzreplay.json_documents import MAX_DOCUMENT_BYTES, parse_json
    from lzreplay.loading import NotDefined, import_extra, load_object
    from lzreplay.locations import database_kind, files_of, sqlite_path
    from lzreplay.notes import Topic
    from lzreplay.options import Option, flag_of
    from lzreplay.oracle.application import Commands
    from lzreplay.patches import after_import, set_for_now
    from lzreplay.replay.awaiting import Awaiter
    from lzreplay.replay.driver import Driver
    from lzreplay.replay.payloads import report_if_changed
    from lzreplay.replay.plan import StreamFacts
    from lzreplay.replay.privacy import as_shown
    from lzreplay.replay.run import Cells, Run
    from lzreplay.replay.settling import SettlingLoop
    from lzreplay.replay.subject import check_factory
    from lzreplay.sources.private_copy import PrivateCopy
    from lzreplay.sources.reader import FieldKeywords, LogFileReader, RecordReader
    from lzreplay.sources.source import Adapter, Capture, Claim, Decode, Found, Keep, Request, Source, Stream
    from lzreplay.text import Shown, count, describe_exception, redact
    from lzreplay.user_code import format_location, is_class_variable, is_user_file, raised_at

__all__ = [
    "MAX_DOCUMENT_BYTES",
    "OPTIONAL",
    "SOLE_STREAM",
    "Adapter",
    "Awaiter",
    "Capture",
    "Cells",
    "Claim",
    "Commands",
    "Decode",
    "Driver",
    "Encoder",
    "FieldKeywords",
    "Found",
    "Keep",
    "LabelRules",
    "LogFileReader",
    "NotDefined",
    "Option",
    "PrivateCopy",
    "RecordReader",
    "Request",
    "Run",
    "SettlingLoop",
    "Shown",
    "Source",
    "Stream",
    "StreamFacts",
    "Topic",
    "after_import",
    "as_shown",
    "atomic_path",
    "atomic_write",
    "attributes",
    "check_factory",
    "class_name",
    "count",
    "database_kind",
    "describe_exception",
    "files_of",
    "flag_of",
    "format_location",
    "import_extra",
    "is_class_variable",
    "is_user_file",
    "load_object",
    "parse_json",
    "raised_at",
    "redact",
    "refuse_existing",
    "report_if_changed",
    "set_for_now",
    "sqlite_path",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = _lazy_names(
        globals(),
        {
            "atomic": "atomic_path atomic_write refuse_existing",
            "encoding": "Encoder attributes",
            "encoding.forms": "class_name",
            "fingerprint.divergence": "SOLE_STREAM",
            "fingerprint.labels": "LabelRules OPTIONAL",
            "json_documents": "MAX_DOCUMENT_BYTES parse_json",
            "loading": "NotDefined import_extra load_object",
            "locations": "database_kind files_of sqlite_path",
            "notes": "Topic",
            "options": "Option flag_of",
            "oracle.application": "Commands",
            "patches": "after_import set_for_now",
            "replay.awaiting": "Awaiter",
            "replay.driver": "Driver",
            "replay.payloads": "report_if_changed",
            "replay.plan": "StreamFacts",
            "replay.privacy": "as_shown",
            "replay.run": "Cells Run",
            "replay.settling": "SettlingLoop",
            "replay.subject": "check_factory",
            "sources.private_copy": "PrivateCopy",
            "sources.reader": "FieldKeywords LogFileReader RecordReader",
            "sources.source": "Adapter Capture Claim Decode Found Keep Request Source Stream",
            "text": "Shown count describe_exception redact",
            "user_code": "format_location is_class_variable is_user_file raised_at",
        },
    )
