from lzreplay import Check
from lzreplay._check.session import open_session


def session_of(subject, source, options=None):
    return open_session(Check(subject, source, options=options or {}))
