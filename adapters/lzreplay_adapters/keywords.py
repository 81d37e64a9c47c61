"""The options of these adapters as keywords of the harness, for type checkers."""

from lzreplay_adapters.aggregates.adapter import Keywords as Aggregates
from lzreplay_adapters.files.adapter import Keywords as Files
from lzreplay_adapters.outbox.adapter import Keywords as Outbox
from lzreplay_adapters.temporal.adapter import Keywords as Temporal


class AdapterKeywords(Aggregates, Files, Outbox, Temporal, total=False):
    pass
