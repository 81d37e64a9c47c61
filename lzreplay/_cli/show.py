from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from lzreplay._base.text import count
from lzreplay._check.picking import pick_streams
from lzreplay._check.privacy import withholds
from lzreplay._cli.options import named_check
from lzreplay._cli.show_json import is_json, show_json
from lzreplay._cli.verdict import Verdict, json_option, report_goes_to_terminal
from lzreplay._encoding import render
from lzreplay._fingerprint.checkpoints import CheckpointReader, StreamRecord
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay.errors import ReplayUsageError

_STREAMS_SHOWN = 10


@click.command()
@click.argument("file", metavar="(NAME | FILE)", type=click.Path(path_type=Path))
@click.option("--stream", metavar="ID", help="List this stream's checkpoints, with the cells that changed.")
@click.option("--redact", is_flag=True, help="Give each value's path and type, and not the value.")
@click.option(
    "--show-values", is_flag=True, help="Show values from an encrypted source, even off a terminal."
)
@json_option
def show(file: Path, stream: str | None, redact: bool, show_values: bool) -> Verdict:
    """Describe a fingerprint, a capsule or a corpus fixture.

    A source with one log has the stream id `log`.
    """
    if not file.is_file() and (check := named_check(str(file), "show")):
        if not isinstance(check.fingerprint, Path):
            raise ReplayUsageError(f"the check {file} has no `fingerprint` in the config")
        file, redact, show_values = (
            check.fingerprint,
            redact or check.redact,
            show_values or check.show_values,
        )
    if is_json(file):
        return show_json(file, stream, private=redact)
    with ReplayFingerprint.open(file) as fingerprint:
        if stream is None:
            return _overview(fingerprint, file)
        picked = min(pick_streams([stream], fingerprint.stream_ids))
        show_values = show_values or report_goes_to_terminal()
        private = withholds(encrypted=fingerprint.header.encrypted, redact=redact, show_values=show_values)
        return _checkpoints(fingerprint.stream(picked), with_values=not private)


def _overview(fingerprint: ReplayFingerprint, file: Path) -> Verdict:
    ids, reader = fingerprint.stream_ids, fingerprint.reader
    labels = sorted({label for stream in ids for label in fingerprint.stream(stream).labels})
    logs = {stream: reader.log(stream) for stream in ids}
    facts: dict[str, Any] = {
        "version": reader.version,
        **asdict(fingerprint.header),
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
    return Verdict("ok", lines, {"streams": len(ids), "events": reader.events, **facts, "logs": listed})


def _checkpoints(record: StreamRecord, *, with_values: bool) -> Verdict:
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
    return Verdict("ok", lines, {"stream": record.id, "events": record.log.count, "checkpoints": checkpoints})


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={_text(member)}" for name, member in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(_text, value)) if isinstance(value, list | tuple) else str(value)
