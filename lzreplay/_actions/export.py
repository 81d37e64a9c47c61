"""Save a source as files that give the same log digests."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from lzreplay._base.atomic import refuse_to_replace_inputs
from lzreplay._base.text import count
from lzreplay._check.check import Check
from lzreplay._check.progress import Progress
from lzreplay._check.report import Report
from lzreplay._check.session import open_session


@dataclass(frozen=True)
class Export:
    """What is encrypted stays encrypted."""

    name: ClassVar[str] = "export"
    output: Path
    overwrite: bool = False

    def perform(self, check: Check, progress: Progress | None) -> Report:
        refuse_to_replace_inputs(self.output, check.source)
        with open_session(check) as session:
            ids = session.stream_ids()
            session.source.export(self.output, dict.fromkeys(ids), overwrite=self.overwrite)
        summary = f"exported {count(len(ids), 'stream')} to {self.output}"
        report = Report("export", streams=len(ids), summary=summary, details={"output": str(self.output)})
        session.pick().list_in(report)
        return report
