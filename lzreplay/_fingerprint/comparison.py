"""Find each label's first divergence from a recorded stream."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile

from lzreplay._encoding import pack_checkpoint
from lzreplay._fingerprint.checkpoints import Changes, CheckpointReader, StreamRecord, ValueOf
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.event import INITIAL_SEQ
from lzreplay._fingerprint.labels import OPTIONAL
from lzreplay._fingerprint.leeway import Judge

_NO_CHECKPOINT: tuple[None, Changes] = (None, {})
# Looking past a finding only narrows the advice, so it may take some seconds at most.
_MOST_BYTES_PAST_FINDINGS = 2**25


class Comparison:
    """A checkpoint sink that steps through the record beside the replay.

    A label that has not diverged had one digest on both sides at the last checkpoint. So it is
    enough to compare what changed, and a checkpoint costs nothing for the cells that did not.
    Where the `judge` lets a difference pass, the label is judged again whenever either side changes.
    """

    def __init__(self, record: StreamRecord, judge: Judge, stride: int) -> None:
        self._record, self.judge, self._rules, self._stride = record, judge, judge.rules, stride
        self._digests: dict[str, bytes | None] = {}
        self._last_seq = INITIAL_SEQ
        self._settled: set[str] = set()
        self._reported: set[str] = set()
        # The replay's digest of each label that differs, and is not settled.
        self._apart: dict[str, bytes | None] = {}
        self._bytes_past_findings = 0
        self._recorded_as: dict[str, str] = {}
        self._replayed_as: dict[str, str] = {}
        self._out_of_step = False
        # While each checkpoint packs to the very bytes that were recorded, the record is not unpacked.
        self._skimming = True
        self._body, self._skimmed_bytes = record.body, 0
        self._indexes = {label: index for index, label in enumerate(record.labels)}
        self.findings: list[ReplayDivergence] = []
        self.ignored: set[str] = set()
        if self._rules.rename:
            self._stop_skimming()

    def accept(self, seq: int, event: str | None, changes: Changes, value_of: ValueOf) -> None:
        if self._skimming:
            entry = pack_checkpoint(seq, changes, self._indexes)
            end = self._skimmed_bytes + len(entry)
            if self._body[self._skimmed_bytes : end] == entry:
                self._skimmed_bytes = end
                return
            self._stop_skimming()
        recorded_seq, expected = next(self._recorded, _NO_CHECKPOINT)
        if recorded_seq != seq:
            self._lose_step(recorded_seq, seq)
        if self._rules.rename:
            changes = self._under_recorded_labels(changes)
        if (changes != expected or self._apart) and not self._out_of_step:
            for label in sorted((changes.keys() | expected.keys()) - self._settled):
                before, was_apart = self._digests.get(label), label in self._apart
                then, now = expected.get(label, before), changes.get(label, self._apart.pop(label, before))
                if then == now:
                    if was_apart:
                        self.judge.agree(seq, self._replayed_as.get(label, label))
                elif self._may_differ(label, changes):
                    self._settled.add(label)
                elif self._stays_open(seq, event, label, then, now, value_of):
                    self._apart[label] = now
                else:
                    self._settled.add(label)
        self._digests |= expected
        self._last_seq = seq

    def finish(self, *, ended: bool) -> None:
        """`ended` says whether the replay ran to its end."""
        self.findings += self.judge.finish(self._history)
        self.judge.changes.labels = self.judge.changes.labels or self._record.labels
        if not ended:
            return
        if self._skimming:
            # A recorded index beyond the labels is damage, which unpacking reports.
            if self._skimmed_bytes == len(self._body) and len(self._indexes) == len(self._record.labels):
                return
            self._stop_skimming()
        if left := next(self._recorded, None):
            self._lose_step(left[0], None)

    def _stop_skimming(self) -> None:
        self._skimming = False
        skimmed = replace(self._record, body=self._body[: self._skimmed_bytes])
        self._reader = CheckpointReader(replace(self._record, body=self._body[self._skimmed_bytes :]))
        self._recorded: Iterator[tuple[int, Changes]] = iter(self._reader)
        for seq, expected in CheckpointReader(skimmed):
            self._digests |= expected
            self._last_seq = seq

    def _may_differ(self, label: str, changes: Changes) -> bool:
        """An optional label may be new, since nothing could have read it. Once recorded, it is compared."""
        return label.endswith(OPTIONAL) or (label + OPTIONAL in changes and label not in self._record.labels)

    def _stays_open(
        self,
        seq: int,
        event: str | None,
        recorded: str,
        then: bytes | None,
        now: bytes | None,
        value_of: ValueOf,
    ) -> bool:
        """Judge a label whose digests differ, and say whether later checkpoints could show more."""
        kind = "missing" if now is None else "unexpected" if then is None else "value"
        label = self._replayed_as.get(recorded, recorded)
        finding = ReplayDivergence(stream=self._record.id, seq=seq, event=event, kind=kind, label=label)
        if self.judge.ignores(label):
            self.ignored.add(label)
            return False
        expected, actual = self._reader.values.get(recorded), now and value_of(label)
        is_new = recorded == label and label not in self._record.labels
        refusal = self.judge.refusal(finding, expected, actual, is_new=is_new)
        if refusal and label not in self._reported:
            self._reported.add(label)
            self.findings.append(replace(refusal, window=self._window(seq)))
        if self.judge.is_settled(label):
            return False
        if label in self._reported:
            self._bytes_past_findings += len(actual or b"")
            if self._bytes_past_findings > _MOST_BYTES_PAST_FINDINGS:
                self.judge.changes.refused.add((label, ()))
            return self._rules.exhaustive
        return True

    def _history(self, label: str) -> Iterator[tuple[int, bytes]]:
        reader, recorded = CheckpointReader(self._record), self._recorded_as.get(label, label)
        return ((seq, reader.values[recorded]) for seq, changes in reader if changes.get(recorded))

    def _window(self, seq: int) -> tuple[int, int] | None:
        if self._stride == 1 or seq == INITIAL_SEQ:
            return None
        later = dropwhile(lambda one: one <= self._last_seq, self._record.log.seqs())
        return next(later, seq), seq

    def _lose_step(self, recorded_seq: int | None, seq: int | None) -> None:
        """An engine that picks its own checkpoints took other ones, so nothing later lines up."""
        if self._out_of_step:
            return
        self._out_of_step = True
        first = min(candidate for candidate in (recorded_seq, seq) if candidate is not None)
        kind, taker = ("missing", "fingerprint") if first == recorded_seq else ("unexpected", "replay")
        detail = f"only the {taker} has a checkpoint here"
        self.findings.append(ReplayDivergence(stream=self._record.id, seq=first, kind=kind, detail=detail))

    def _under_recorded_labels(self, changes: Changes) -> Changes:
        if unseen := changes.keys() - self._recorded_as.keys():
            old_label = self._rules.old_label
            for label in sorted(unseen, key=lambda label: (old_label(label) is None, label)):
                self._pair(label, old_label(label))
        return {self._recorded_as[label]: digest for label, digest in changes.items()}

    def _pair(self, label: str, old: str | None) -> None:
        """A rename applies only to streams that had the old label: others may use either name."""
        had = self._record.labels
        applies = old in had and (label not in had or label in self._rules.rename)
        recorded = old if old and applies and old not in self._replayed_as else label
        while recorded in self._replayed_as:
            # Its recorded cell is taken, so give it a name that can only be unexpected.
            recorded += "\x00"
        self._recorded_as[label], self._replayed_as[recorded] = recorded, label
