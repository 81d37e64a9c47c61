"""All that an adapter may import, beside `lzreplay` itself. docs/guides/adapters.md is the guide.

An adapter is a class, named by an entry point of the group `lzreplay.adapters`:

- a `RecordReader` yields records, from a file, a table or a broker;
- a `Source` reads a store by stream;
- a `Driver` replays a kind of subject.

The other names are what such classes commonly need. Each loads on first use.
"""

from typing import TYPE_CHECKING

from lzreplay import _lazy_names

if TYPE_CHECKING:
    from lzreplay._base.atomic import atomic_folder, atomic_path, atomic_write, refuse_existing
    from lzreplay._base.json_documents import MAX_DOCUMENT_BYTES, parse_json
    from lzreplay._base.loading import NotDefined, import_extra, load_object
    from lzreplay._base.locations import database_kind, files_of, sqlite_path
    from lzreplay._base.notes import Topic
    from lzreplay._base.options import Option
    from lzreplay._base.patches import after_import, set_for_now
    from lzreplay._base.text import Shown, count, describe_exception, redact
    from lzreplay._base.user_code import (
        format_location,
        is_class_variable,
        is_user_class,
        is_user_file,
        raised_at,
    )
    from lzreplay._check.privacy import divergence_error
    from lzreplay._encoding import Encoder, attributes, observed_attributes
    from lzreplay._encoding.rules.ancestry import Ancestry
    from lzreplay._encoding.wire.terms import UNOBSERVED, StandIn, class_name
    from lzreplay._fingerprint.divergence import SOLE_STREAM
    from lzreplay._fingerprint.labels import OPTIONAL, LabelRules
    from lzreplay._interception.derived import DerivedInputs
    from lzreplay._reach.functions import plain_function
    from lzreplay._reach.naming import NamedCode
    from lzreplay._reach.reach import Reach
    from lzreplay._replay.awaiting import Awaiter
    from lzreplay._replay.driver import Driver
    from lzreplay._replay.payloads import report_if_changed
    from lzreplay._replay.plan import StreamFacts
    from lzreplay._replay.run import Cells, Run
    from lzreplay._replay.settling import SettlingLoop
    from lzreplay._replay.subject import check_factory
    from lzreplay._sources.field_options import FieldKeywords
    from lzreplay._sources.private_copy import PrivateCopy
    from lzreplay._sources.reader import LogFileReader, RecordReader
    from lzreplay._sources.rewriting import Rewriting
    from lzreplay._sources.source import (
        Adapter,
        Address,
        Capture,
        Claim,
        Found,
        Keep,
        Request,
        Source,
        Stream,
    )
    from lzreplay.oracle.application import Commands

__all__ = [
    "MAX_DOCUMENT_BYTES",
    "OPTIONAL",
    "SOLE_STREAM",
    "UNOBSERVED",
    "Adapter",
    "Address",
    "Ancestry",
    "Awaiter",
    "Capture",
    "Cells",
    "Claim",
    "Commands",
    "DerivedInputs",
    "Driver",
    "Encoder",
    "FieldKeywords",
    "Found",
    "Keep",
    "LabelRules",
    "LogFileReader",
    "NamedCode",
    "NotDefined",
    "Option",
    "PrivateCopy",
    "Reach",
    "RecordReader",
    "Request",
    "Rewriting",
    "Run",
    "SettlingLoop",
    "Shown",
    "Source",
    "StandIn",
    "Stream",
    "StreamFacts",
    "Topic",
    "after_import",
    "atomic_folder",
    "atomic_path",
    "atomic_write",
    "attributes",
    "check_factory",
    "class_name",
    "count",
    "database_kind",
    "describe_exception",
    "divergence_error",
    "files_of",
    "format_location",
    "import_extra",
    "is_class_variable",
    "is_user_class",
    "is_user_file",
    "load_object",
    "observed_attributes",
    "parse_json",
    "plain_function",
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
            "_base.atomic": "atomic_folder atomic_path atomic_write refuse_existing",
            "_base.json_documents": "MAX_DOCUMENT_BYTES parse_json",
            "_base.loading": "NotDefined import_extra load_object",
            "_base.locations": "database_kind files_of sqlite_path",
            "_base.notes": "Topic",
            "_base.options": "Option",
            "_base.patches": "after_import set_for_now",
            "_base.text": "Shown count describe_exception redact",
            "_base.user_code": "format_location is_class_variable is_user_class is_user_file raised_at",
            "_check.privacy": "divergence_error",
            "_encoding": "Encoder attributes observed_attributes",
            "_encoding.rules.ancestry": "Ancestry",
            "_encoding.wire.terms": "UNOBSERVED StandIn class_name",
            "_fingerprint.divergence": "SOLE_STREAM",
            "_fingerprint.labels": "LabelRules OPTIONAL",
            "_interception.derived": "DerivedInputs",
            "_reach.functions": "plain_function",
            "_reach.naming": "NamedCode",
            "_reach.reach": "Reach",
            "_replay.awaiting": "Awaiter",
            "_replay.driver": "Driver",
            "_replay.payloads": "report_if_changed",
            "_replay.plan": "StreamFacts",
            "_replay.run": "Cells Run",
            "_replay.settling": "SettlingLoop",
            "_replay.subject": "check_factory",
            "_sources.field_options": "FieldKeywords",
            "_sources.private_copy": "PrivateCopy",
            "_sources.reader": "LogFileReader RecordReader",
            "_sources.rewriting": "Rewriting",
            "_sources.source": "Adapter Address Capture Claim Found Keep Request Source Stream",
            "oracle.application": "Commands",
        },
    )
