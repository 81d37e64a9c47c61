"""What a check found, before it is shown."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace

from lzreplay._base.notes import UNSHOWN
from lzreplay._base.text import redact
from lzreplay._fingerprint.checkpoints import StreamRecord
from lzreplay._fingerprint.divergence import SOLE_STREAM, ReplayDivergence
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._fingerprint.leeway import StreamChanges, refuse_known_labels
from lzreplay._reach.reach import Reach
from lzreplay._replay.run import MATCHED, MATCHED_INSIDE, Run
from lzreplay._sources.source import Source
from lzreplay.errors import (
    ReplayDivergenceError,
    ReplayHangError,
    ReplayLogMismatchError,
    ReplayProofError,
    ReplayStrideMismatchError,
    ReplaySubjectError,
)

MAX_TIMELINES = 12
# The kind of finding for a stored state. It fails a check, and has no bearing on the replay's own values.
SNAPSHOT = "snapshot"


@dataclass
class Report:
    """`errors` pairs a stream, or None for the whole check, with why it could not be checked.

    `notes` lists by topic what was left out. `baselines` holds the expected checkpoints of the
    streams in `example_streams`, for drawing timelines.
    """

    purpose: str
    streams: int = 0
    events: int = 0
    findings: list[ReplayDivergence] = field(default_factory=list)
    errors: list[tuple[str | None, ReplayProofError]] = field(default_factory=list)
    mismatches: list[ReplayLogMismatchError | ReplayStrideMismatchError] = field(default_factory=list)
    notes: dict[str, set[str]] = field(default_factory=dict)
    reach: Reach = field(default_factory=Reach)
    rules: LabelRules = field(default_factory=LabelRules)
    # The selectors of `rules.ignore` that matched, under `MATCHED` and `MATCHED_INSIDE`, and unshown notes.
    selectors: dict[str, set[str]] = field(default_factory=dict)
    # The findings for values of which the fingerprint has only a digest, and so cannot say where they differ.
    unplaced: list[ReplayDivergence] = field(default_factory=list)
    # What the judge of each stream let pass, or refused.
    changes: list[StreamChanges] = field(default_factory=list)
    # A digest of each file of the code that a comparison ran, where something may be accepted.
    code_files: set[str] = field(default_factory=set)
    changed_by_an_event: bool = False
    # Whether there is a finding that stands in the way of recording and accepting, such as an exception.
    has_faults: bool = False
    encrypted: bool = False
    values_withheld: bool = False
    # The streams that have events beyond the recorded ones.
    grown: list[str] = field(default_factory=list)
    unchecked_streams: int = 0
    unchecked_events: int = 0
    baselines: dict[str, StreamRecord] = field(default_factory=dict)
    fingerprint: ReplayFingerprint | None = None
    # Whether one error stopped the check as a whole, as bad usage does.
    refused: bool = False
    # The headline's words after the outcome, where they are not the usual ones.
    summary: str | None = None
    # The lines under the headline, where an action words them itself.
    body: list[str] | None = None
    # The outcome, where an action judges for itself that it has passed.
    passed_as: str | None = None
    # A last sentence, for people.
    closing: str | None = None
    # What only one action has to say. It joins the other keys of the JSON.
    details: dict[str, object] = field(default_factory=dict)
    # For each purpose, such as "To find the cause", a command that is ready to paste.
    next_steps: dict[str, str] = field(default_factory=dict)

    @classmethod
    def refusal(cls, purpose: str, error: ReplayProofError) -> "Report":
        return cls(purpose, errors=[(None, error)], refused=True).with_hangs_as_findings()

    def with_hangs_as_findings(self) -> "Report":
        """A hang stops a check as an error does, but it is the code's fault."""
        hangs = [
            one for _, error in self.errors if isinstance(error, ReplayHangError) for one in error.divergences
        ]
        if not hangs:
            return self
        findings = list(dict.fromkeys([*self.findings, *hangs]))
        return replace(
            self,
            streams=max(self.streams, len({finding.stream for finding in findings})),
            findings=findings,
            errors=[one for one in self.errors if not isinstance(one[1], ReplayHangError)],
            has_faults=True,
            refused=False,
            summary="the replay hung, so the check stopped there",
        )

    @property
    def outcome(self) -> str:
        if self.passed_as and not self.errors:
            return self.passed_as
        if self.mismatches:
            return (
                "log_mismatch"
                if isinstance(self.mismatches[0], ReplayLogMismatchError)
                else "stride_mismatch"
            )
        if self.findings:
            return "divergent"
        if self.errors or not (self.streams if self.purpose == "export" else self.events):
            return "error"
        return "recorded" if self.purpose == "record" else "ok"

    @property
    def recording_would_clear(self) -> bool:
        """Whether a new fingerprint would pass. It cannot mend an exception or a stored snapshot."""
        return bool(self.findings) and not self.errors and not self.has_faults

    def note(self, topic: str, items: Iterable[str]) -> None:
        if items := set(items):
            is_unshown = topic in (MATCHED, MATCHED_INSIDE) or topic.startswith(UNSHOWN)
            kept = self.selectors if is_unshown else self.notes
            kept.setdefault(topic, set()).update(items)

    def add_changes(self, changes: StreamChanges, rules: LabelRules) -> None:
        self.note(MATCHED, changes.ignored_by | changes.ignored_inside)
        self.note("ignored", changes.ignored_inside)
        self.has_faults |= changes.newly_raises
        if rules.accept or rules.allow_new or (rules.exhaustive and changes.refused):
            self.changes.append(changes)

    def add_run(self, run: Run, compared: Sequence[ReplayDivergence] = ()) -> None:
        """`compared` is what its sink found."""
        self.streams += 1
        self.events += run.log.count if run.log else 0
        self.findings += sorted(
            map(run.facts.added_to, [*compared, *run.findings]), key=lambda finding: finding.seq
        )
        self.unplaced += (run.facts.added_to(one) for one in compared if one.kind == "value" and not one.path)
        self.has_faults |= bool(run.findings)
        self.reach.absorb(run.reach)
        self.changed_by_an_event |= run.facts.changed_by_an_event
        if run.error:
            self.errors.append((run.stream.id, run.error))
        for topic, items in run.notes.items():
            self.note(topic, items)

    def withdraw(self, unplaced: Iterable[ReplayDivergence]) -> None:
        """Drop findings that something else must answer for."""
        gone = set(unplaced)
        self.findings = [finding for finding in self.findings if finding not in gone]
        self.unplaced = [finding for finding in self.unplaced if finding not in gone]
        labels = {(finding.stream, finding.label) for finding in gone}
        for changes in self.changes:
            changes.refused = {spot for spot in changes.refused if (changes.stream, spot[0]) not in labels}

    def absorb(self, other: "Report") -> None:
        self.streams += other.streams
        self.events += other.events
        self.findings += other.findings
        self.changed_by_an_event |= other.changed_by_an_event
        self.errors += other.errors
        self.grown += other.grown
        self.has_faults |= other.has_faults
        self.mismatches += other.mismatches
        self.unchecked_streams += other.unchecked_streams
        self.unchecked_events += other.unchecked_events
        self.changes += other.changes
        self.code_files |= other.code_files
        self.unplaced += other.unplaced
        self.reach.absorb(other.reach)
        for topic, items in (other.notes | other.selectors).items():
            self.note(topic, items)

    def finish(self, source: Source) -> None:
        """Call this once every stream is in."""
        self.encrypted = source.encrypted
        self.findings += refuse_known_labels(self.changes)
        self.note("added", (one for changes in self.changes for one in changes.additions()))
        if self.streams and not self.mismatches:
            unmatched = set(self.rules.ignore) - self.selectors.get(MATCHED, set())
            self.note("matched_nothing", (f"--ignore {selector}" for selector in unmatched))
        if self.passed and not self.changed_by_an_event:
            ignored = " or is ignored" if "ignored" in self.notes else ""
            message = (
                "no event changed any observed value, so nothing was checked. If the state that they "
                f"change is kept elsewhere (in a database, on a class){ignored}, return it from observe()."
            )
            self.errors.append((None, ReplaySubjectError(message)))
        for tally in self.reach.tallies.values():
            tally.conclude(len(source.stream_ids()))
        self.sort()

    def sort(self) -> None:
        """Put everything in order of stream, so that how the work was split does not show."""
        self.findings.sort(key=lambda finding: (finding.stream, finding.seq))
        self.errors.sort(key=lambda error: error[0] or "")
        self.mismatches.sort(key=lambda mismatch: getattr(mismatch, "stream", None) or "")

    def groups(self) -> list[list[ReplayDivergence]]:
        """Like findings together, with the group that starts earliest in its stream first."""
        groups: dict[tuple[str | None, ...], list[ReplayDivergence]] = {}
        for finding in self.findings:
            groups.setdefault((finding.type, finding.headline, finding.cause, finding.location), []).append(
                finding
            )
        return sorted(groups.values(), key=lambda group: group[0].seq)

    def example_streams(self) -> list[str]:
        return list(dict.fromkeys(group[0].stream for group in self.groups()))[:MAX_TIMELINES]

    @property
    def passed(self) -> bool:
        return self.outcome in ("ok", "recorded")

    def to_json(self) -> dict[str, object]:
        """The object that `--json` prints."""
        return {
            "outcome": self.outcome,
            "streams": self.streams,
            "events": self.events,
            "findings": [_finding_json(finding) for finding in self.findings],
            "errors": [{"stream": stream, "message": redact(str(error))} for stream, error in self.errors],
            "mismatches": [_mismatch_json(mismatch) for mismatch in self.mismatches],
            "ignore": list(self.rules.ignore),
            "rename": dict(self.rules.rename),
            "unchecked": {"streams": self.unchecked_streams, "events": self.unchecked_events},
            "notes": {str(topic): sorted(items) for topic, items in sorted(self.notes.items())},
            "reach": self.reach.to_json(),
            **self.details,
        }

    def raise_unless_passed(self) -> None:
        if not self.passed:
            raise self._as_error()

    def _as_error(self) -> ReplayProofError:
        mismatches = [(getattr(mismatch, "stream", None), mismatch) for mismatch in self.mismatches]
        kind = (
            ReplayHangError if any(one.kind == "timeout" for one in self.findings) else ReplayDivergenceError
        )
        diverged = [(None, kind(self.findings))] if self.findings else []
        problems = [*mismatches, *diverged, *self.errors]
        stream, error = problems[0] if problems else (None, ReplayProofError("nothing was checked"))
        if stream not in (None, SOLE_STREAM):
            error.add_note(f"in stream {stream}")
        for stream, other in problems[1:4]:
            error.add_note(f"also, in stream {stream}: {other}" if stream else f"also: {other}")
        return error


def _finding_json(finding: ReplayDivergence) -> dict[str, object]:
    return {
        name: value
        for name, value in asdict(finding).items()
        if name not in ("title", "blocking", "restates")
    }


def _mismatch_json(mismatch: ReplayProofError) -> dict[str, object]:
    places = {name: getattr(mismatch, name, None) for name in ("stream", "change", "seq")}
    return {**places, "message": str(mismatch)}
