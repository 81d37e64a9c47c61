"""Settle which of a source's streams a check takes, and account for the rest."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice

from lzreplay._base.text import count
from lzreplay._check.check import Check
from lzreplay._check.report import Report
from lzreplay._sources.source import Source
from lzreplay.errors import ReplayProofError, ReplayUsageError

_IDS_SHOWN = 3
_IDS_AT_ONCE = 10_000


@dataclass
class Picks:
    """`present` are the streams to replay. `wanted` also has those that only a fingerprint knows.

    `left_out` gives the other streams by the reason, and `not_picked` those that `--stream` passed over.
    """

    wanted: set[str]
    present: list[str] = field(default_factory=list)
    not_picked: set[str] = field(default_factory=set)
    left_out: dict[str, set[str]] = field(default_factory=dict)

    def leave_out(self, reason: str, ids: Iterable[str]) -> None:
        self.left_out[reason] = self.wanted.intersection(ids)
        self.wanted -= self.left_out[reason]

    @property
    def all_left_out(self) -> set[str]:
        return set[str]().union(*self.left_out.values())

    def list_in(self, report: Report) -> None:
        report.unchecked_streams += len(self.not_picked) + sum(map(len, self.left_out.values()))
        if self.not_picked:
            report.note("only_streams", self.wanted)
        for reason, ids in self.left_out.items():
            if ids:
                shown = [*sorted(ids)[:_IDS_SHOWN], *(["..."] if len(ids) > _IDS_SHOWN else [])]
                report.note("left_out", [f"{count(len(ids), 'stream')} {reason} ({', '.join(shown)})"])
            elif reason.startswith("by --exclude"):
                report.note("matched_nothing", [reason.removeprefix("by ")])
        if left_out := {reason: sorted(ids) for reason, ids in self.left_out.items() if ids}:
            report.details["left_out"] = left_out


def pick(check: Check, source: Source, ids: Collection[str], recorded: Collection[str]) -> Picks:
    """`ids` are the source's streams, and `recorded` those of the fingerprint that is being verified."""
    known = {*ids, *recorded}
    picks = Picks(pick_streams(check.streams, known) if check.streams else set(known))
    picks.not_picked = known - picks.wanted
    _exclude(picks, check, source, ids)
    for reason, some in source.left_out().items():
        picks.leave_out(reason, some)
    if check.allow_deleted:
        picks.leave_out("deleted since the fingerprint was recorded", known.difference(ids))
    picks.present = sorted(picks.wanted.intersection(ids))
    if not picks.wanted or (recorded and picks.left_out and picks.wanted.isdisjoint(recorded)):
        reasons = "; ".join(f"{len(ids):,} {reason}" for reason, ids in picks.left_out.items() if ids)
        if reasons:
            raise ReplayUsageError(f"every stream was left out, so there is nothing to check: {reasons}")
    return picks


def excluded(check: Check, source: Source) -> Picks:
    """The streams that the check's options exclude. The ids are read page by page, and no other is kept."""
    picks, ids = Picks(set()), source.each_stream_id()
    while (check.exclude_streams or check.exclude_types) and (page := set(islice(ids, _IDS_AT_ONCE))):
        some = Picks(page)
        _exclude(some, check, source, page)
        for reason, left_out in some.left_out.items():
            picks.left_out.setdefault(reason, set()).update(left_out)
    return picks


def _exclude(picks: Picks, check: Check, source: Source, ids: Collection[str]) -> None:
    known = picks.wanted | picks.not_picked
    for glob in check.exclude_streams:
        picks.leave_out(f"by --exclude-stream {glob}", _matching(glob, known))
    types = _types(source, sorted(picks.wanted.intersection(ids))) if check.exclude_types else {}
    for glob in check.exclude_types:
        picks.leave_out(f"by --exclude-type {glob}", (id for id in types if fnmatchcase(types[id], glob)))


def pick_streams(globs: Iterable[str], ids: Collection[str]) -> set[str]:
    picked: set[str] = set()
    for glob in globs:
        if not (matches := _matching(glob, ids)):
            raise ReplayUsageError(f"there is no stream {glob!r}. One that exists is {min(ids)!r}.")
        picked.update(matches)
    return picked


def _matching(glob: str, ids: Collection[str]) -> Sequence[str]:
    # An id with brackets is no glob for itself, and stores spell one UUID in several ways.
    if glob in ids:
        return [glob]
    return [id for id in ids if _bare(id) == _bare(glob) or fnmatchcase(id, glob)]


def _bare(stream_id: str) -> str:
    digits = stream_id.replace("-", "").lower()
    return digits if len(digits) == 32 else stream_id


def _types(source: Source, ids: Sequence[str]) -> dict[str, str]:
    types, unreadable = {}, False
    for id in ids:
        try:
            if name := source.stream_type(id):
                types[id] = name
        except ReplayProofError:
            unreadable = True  # It stays in the check, which reports why.
    if ids and not types and not unreadable:
        raise ReplayUsageError(
            "--exclude-type does not apply here: the streams of this source have no types. "
            "Use --exclude-stream."
        )
    return types
