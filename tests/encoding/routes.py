from types import SimpleNamespace

from lzreplay._encoding import Encoder


def as_payloads(values):
    """The route that a log's events take, which gives each value as a list of one."""
    return Encoder().encode_records([SimpleNamespace(payload=value) for value in values], ("payload",))
