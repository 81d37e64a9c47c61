"""Compare an aggregate's stored snapshots with its replay, as that reaches their versions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lzreplay.errors import ReplayProofError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.fingerprint.event import MAX_SEQ
from lzreplay.loading import raised_at
from lzreplay.replay.run import Cells, Run
from lzreplay.text import describe_exception
from lzreplay_adapters.aggregates.codec import Entry
from lzreplay_adapters.aggregates.sameness import are_surely_same_cells
from lzreplay_adapters.aggregates.source import AggregateStream
from lzreplay_adapters.aggregates.state import differences


class SnapshotCheck:
    """`restore` gives the state that the application would load from a snapshot.

    `due` is the version of the next one. Each label is reported at the first snapshot where it differs.
    """

    def __init__(self, run: Run, stream: AggregateStream, restore: Callable[[Entry], Cells]) -> None:
        self._run, self._stream, self._restore = run, stream, restore
        self._snapshots = stream.snapshots() if run.plan.purpose in ("verify", "prove") else iter(())
        self._reported: set[str | None] = set()
        self._passed_over: list[int] = []
        self._advance()

    def reach(self, version: int, event: str, observe: Callable[[], Cells]) -> None:
        while self._next and self.due <= version:
            if self.due == version:
                self._compare(self._next, event, observe())
            else:
                self._passed_over.append(self.due)
            self._advance()

    def finish(self) -> None:
        """A snapshot of an event that this run leaves out is no fault, but one of no event at all is."""
        if self._next or self._passed_over:
            versions = {*self._passed_over, *(entry.seq for entry in self._snapshots)}
            versions.update([self._next.seq] if self._next else [])
            versions.difference_update(entry.seq for entry in self._stream.events())
            if versions:
                detail = "the store has a snapshot at this version, and no event"
                self._report(ReplayDivergence(seq=min(versions), kind="snapshot", detail=detail))

    def _advance(self) -> None:
        self._next = next(self._snapshots, None)
        self.due = self._next.seq if self._next else MAX_SEQ

    def _compare(self, snapshot: Entry, event: str, replayed: Cells) -> None:
        template = partial(ReplayDivergence, seq=snapshot.seq, event=event, kind="snapshot")
        try:
            stored = self._restore(snapshot)
        except ReplayProofError:
            raise
        except Exception as error:
            detail = f"the snapshot does not load: {describe_exception(error)}"
            self._report(template(detail=detail, location=raised_at(error)))
            return
        if are_surely_same_cells(stored, replayed):
            return
        if self._run.plan.rules.ignore:
            stored, replayed = self._run.without_ignored(stored), self._run.without_ignored(replayed)
        for finding in differences(stored, replayed, self._run.encoder, template()):
            if finding.label not in stored:
                finding = replace(finding, detail="the snapshot lacks it")
            elif finding.label not in replayed:
                finding = replace(finding, detail="only the snapshot has it")
            self._report(finding)

    def _report(self, finding: ReplayDivergence) -> None:
        if finding.label not in self._reported:
            self._reported.add(finding.label)
            self._run.diverge(finding)
