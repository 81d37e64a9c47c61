"""Read Redis Streams. Each key is a stream, and each entry an event."""

from collections.abc import Iterator, Mapping
from typing import Any

from lzreplay.adapter import Option, RecordReader

PAGE_ENTRIES = 1000


class RedisStreams(RecordReader):
    schemes = ("redis", "rediss")
    options = (Option("keys", "Redis: read the streams whose keys match. Default: *.", metavar="GLOB"),)
    field_defaults = {
        "stream_field": "@key",
        "seq_field": "@id",
        "name_field": "type",
        "payload_field": "data",
    }
    holds_text = True
    key = entry = ""

    def records(self, location: str, options: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        import redis  # Every command imports this module, and few of them need the client.

        with redis.Redis.from_url(location, decode_responses=True, socket_timeout=30) as client:
            for self.key in sorted(set(client.scan_iter(options.get("keys", "*"), _type="stream"))):
                # Entries that are added from now on are left for the next check.
                for last, _ in client.xrevrange(self.key, count=1):
                    start = "-"
                    while page := client.xrange(self.key, start, last, PAGE_ENTRIES):
                        for self.entry, fields in page:
                            yield {**fields, "@key": self.key, "@id": self.entry}
                        start = f"({self.entry}"

    def place(self) -> str:
        return f"entry {self.entry} of {self.key}"
