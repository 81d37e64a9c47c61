"""The adapter of last resort, which therefore also explains a source that nothing reads."""

from typing import TypedDict

from lzreplay.adapter import Claim, LogFileReader, Request


class Keywords(TypedDict, total=False):
    records_field: str
    backslashes: str


class FilesAdapter(LogFileReader):
    """The engine reads the files, since the export of every other reader is one."""

    @classmethod
    def claim(cls, request: Request) -> Claim:
        return Claim.FALLBACK if isinstance(request.source, str) else Claim.NONE
