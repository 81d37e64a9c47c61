"""Describe a file that lzreplay wrote: a fingerprint, a capsule, or a pair of a corpus."""

import dataclasses
import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from lzreplay._base.text import count, redact
from lzreplay._check.picking import pick_streams
from lzreplay._check.privacy import withholds
from lzreplay._encoding import render
from lzreplay._fingerprint.checkpoints import CheckpointReader, StreamRecord
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay.errors import ReplayUsageError

_STREAMS_SHOWN = 10
_SUBMISSIONS_SHOWN = 20
_VALUE_WIDTH = 100


class Description(NamedTuple):
    """`lines` are for people, and `facts` is what `--json` prints."""

    lines: list[str]
    facts: dict[str, object]


def describe(
    path: str | os.PathLike[str],
    stream: str | None = None,
    *,
    redact: bool = False,
    show_values: bool = False,
) -> Description:
    """With `stream`, list that stream's checkpoints. `redact` leaves out values, payloads and messages."""
    file = Path(path)
    if _is_json(file):
        from lzreplay.oracle.pairs import FIXTURE_SUFFIX, OUTCOME_SUFFIX

        if stream is not None:
            raise ReplayUsageError(f"--stream is for a fingerprint, and {file} is not one")
        return (_pair if file.name.endswith((FIXTURE_SUFFIX, OUTCOME_SUFFIX)) else _capsule)(file, redact)
    with ReplayFingerprint.open(file) as fingerprint:
        if stream is None:
            return _overview(fingerprint, file)
        picked, *others = sorted(pick_streams([stream], fingerprint.stream_ids))
        if others:
            raise ReplayUsageError(f"{stream!r} matches several streams, such as {picked!r}. Name one.")
        private = withholds(encrypted=fingerprint.header.encrypted, redact=redact, show_values=show_values)
        return _checkpoints(fingerprint.stream(picked), with_values=not private)


def _is_json(file: Path) -> bool:
    """A fingerprint is binary. A file that cannot be read is left to its reader, which says why."""
    try:
        with file.open("rb") as opened:
            start = opened.read(256)
    except OSError:
        return False
    # What may come first: a byte order mark, the zeros of UTF-16, and spaces.
    return start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def _overview(fingerprint: ReplayFingerprint, file: Path) -> Description:
    ids, reader = fingerprint.stream_ids, fingerprint.reader
    labels = sorted({label for stream in ids for label in fingerprint.stream(stream).labels})
    logs = {stream: reader.log(stream) for stream in ids}
    facts: dict[str, Any] = {
        "version": reader.version,
        **dataclasses.asdict(fingerprint.header),
        "needs_key": bool(reader.lock and reader.lock.needs_secret),
        "log_digest": fingerprint.log_digest,
        "checkpoints": reader.checkpoints,
        "labels": labels,
    }
    facts["only_streams"] = facts.pop("streams")
    lines = [f"{file}: {count(reader.events, 'event')} in {count(len(ids), 'stream')}", ""]
    lines += [
        f"  {name.replace('_', ' '):<14}{text}" for name, value in facts.items() if (text := _text(value))
    ]
    lines += ["", *(f"  {stream}  {count(logs[stream].count, 'event')}" for stream in ids[:_STREAMS_SHOWN])]
    if len(ids) > _STREAMS_SHOWN:
        lines.append(f"  and {len(ids) - _STREAMS_SHOWN:,} more (--json lists all)")
    listed = [
        {"stream": stream, "events": log.count, "digest": log.digest.hex()} for stream, log in logs.items()
    ]
    return Description(lines, {"streams": len(ids), "events": reader.events, **facts, "logs": listed})


def _checkpoints(record: StreamRecord, *, with_values: bool) -> Description:
    reader = CheckpointReader(record)
    lines, checkpoints = [f"stream {record.id}: {count(record.log.count, 'event')}"], []
    for seq, changes in reader:
        cells = {
            label: render(reader.values[label])
            if with_values and label in reader.values
            else digest and digest.hex()
            for label, digest in changes.items()
        }
        checkpoints.append({"seq": seq, "changed": cells})
        lines += [f"seq {seq}", *(f"  {label}  {text or '(gone)'}" for label, text in cells.items())]
    return Description(lines, {"stream": record.id, "events": record.log.count, "checkpoints": checkpoints})


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={_text(member)}" for name, member in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(_text, value)) if isinstance(value, list | tuple) else str(value)


def _capsule(file: Path, private: bool) -> Description:
    from lzreplay.sim import load_capsule
    from lzreplay.sim._searching.search import Variety
    from lzreplay.sim.wording import describe_size, last_events

    capsule = load_capsule(file)
    report, failure = capsule.report, capsule.report.failure
    if failure and private:
        failure = dataclasses.replace(failure, message=f"<{failure.error_type or 'message'}>")
    identity, faults = vars(capsule.identity) | vars(report.runtime), Variety.of(report).faults
    facts = {"seed": report.seed, "hash_seed": report.hashing.seed, "shrunk": report.shrunk}
    lines = [
        f"{file}: a capsule of a run that {'failed' if failure else 'passed'}, with {describe_size(report)}",
        "",
    ]
    lines += _table(identity | facts | {"faults_fired": _tally(faults)})
    if not private and (events := last_events(report)):
        lines += ["", *events]
    if failure:
        lines += ["", *str(failure).split("\n")]
    stored = ("kind", "check", "error_type", "location", "message")
    document: dict[str, object] = {
        "file_kind": "capsule",
        "identity": identity,
        **facts,
        "events": len(report.trace),
        "choices": len(report.tape),
        "faults": dataclasses.asdict(report.options.faults),
        "faults_fired": dict(faults),
        "failure": {name: getattr(failure, name) for name in stored} if failure else None,
    }
    return Description(lines, document)


def _pair(file: Path, private: bool) -> Description:
    from lzreplay.oracle import Fixture, Submission
    from lzreplay.oracle.pairs import FixturePair

    pair = FixturePair.at(file)
    has_outcome = pair.outcome_path in pair.present_paths()
    fixture, outcome = pair.load() if has_outcome else (Fixture.load(pair.fixture_path), None)
    if private:
        submissions = tuple(Submission(each.action_id) for each in fixture.submissions)
        fixture = replace(fixture, config={}, submissions=submissions)
        outcome = outcome and replace(outcome, terminal=None)
    facts: dict[str, object] = {
        "name": fixture.name,
        "captured_under": fixture.captured_under,
        "campaign_version": fixture.campaign_version,
        "config": _brief(fixture.config) if fixture.config else None,
    }
    if outcome is None:
        facts["outcome"] = f"none: there is no {pair.outcome_path.name}"
    else:
        facts |= {
            "final_status": outcome.final_status,
            "accepted": outcome.accepted_actions,
            "rejected": _tally(Counter(each.reason for each in outcome.decisions if each.reason)),
            "achievements": ", ".join(outcome.achievements),
            "terminal": None if outcome.terminal is None else _brief(outcome.terminal),
        }
    lines = [
        f"{pair.fixture_path}: a corpus fixture with {count(len(fixture.submissions), 'submission')}",
        "",
    ]
    lines += [*_table(facts), ""]
    for index, submission in enumerate(fixture.submissions[:_SUBMISSIONS_SHOWN]):
        line = f"  {index:>3}  {submission.action_id}"
        if submission.params:
            line += f" {_brief(submission.params)}"
        if outcome and (reason := outcome.decisions[index].reason):
            line += f"  rejected: {reason}"
        lines.append(line)
    if (more := len(fixture.submissions) - _SUBMISSIONS_SHOWN) > 0:
        lines.append(f"  and {more:,} more (--json lists all)")
    recorded = outcome.to_wire() if outcome else None
    return Description(lines, {"file_kind": "fixture", "fixture": fixture.to_wire(), "recorded": recorded})


def _table(facts: Mapping[str, object]) -> list[str]:
    width = max(map(len, facts)) + 2
    lines = []
    for name, value in facts.items():
        if isinstance(value, bool):
            value = "yes" if value else "no"
        if value not in (None, ""):
            lines.append(f"  {name.replace('_', ' '):<{width}}{value}")
    return lines


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{name} ({number:,})" for name, number in counts.most_common())


def _brief(value: object) -> str:
    text = redact(json.dumps(value, ensure_ascii=False))
    return text if len(text) <= _VALUE_WIDTH else text[: _VALUE_WIDTH - 3] + "..."
