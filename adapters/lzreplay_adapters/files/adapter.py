"""The adapter of last resort, which therefore also explains a source that nothing reads."""

from lzreplay.adapter import Claim, LogFileReader, Request


class FilesAdapter(LogFileReader):
    """The engine reads the files, since the export of every other reader is one."""

    @classmethod
    def claim(cls, request: Request) -> Claim:
        return Claim.FALLBACK if isinstance(request.source, str) else Claim.NONE
