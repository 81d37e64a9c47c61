"""A run as versioned JSON, and its files. The format is in docs/reference/capsules.md."""

import dataclasses
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import msgspec
from blake3 import blake3

from lzreplay._base.atomic import atomic_write
from lzreplay._base.json_documents import MAX_DOCUMENT_BYTES, parse_json
from lzreplay.errors import ReplayFormatError, ReplayUsageError
from lzreplay.sim._recording.errors import IncompleteDecisionTape, UnreproducibleRun
from lzreplay.sim._recording.faults import ADDED_IN_MODEL_2
from lzreplay.sim._recording.payloads import canonical_json, from_json, to_json
from lzreplay.sim._recording.tape import CHOICE_PREFIX, Alternatives, Decision, TraceEvent, validate_tape
from lzreplay.sim._runs.case import RunOptions
from lzreplay.sim._runs.identity import Hashing, ReplayIdentity, Runtime
from lzreplay.sim._runs.outcome import RunFailure, RunReport, StorableKind

CAPSULE_FORMAT = "lzreplay-capsule"
CAPSULE_VERSION = 1
TAPE_VERSION = 1

_Natural = Annotated[int, msgspec.Meta(ge=0)]


class _Stored(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _StoredEvent(_Stored):
    time_ns: _Natural
    name: str
    payload: Any


class _StoredDecision(_Stored, omit_defaults=True):
    site_id: str
    logical_time_ns: _Natural
    microstep: _Natural
    preceding_event: _Natural | None
    kind: Literal["u64", "bool", "int", "bytes"]
    selected: int
    size: int = 0
    data: str | None = None


class _Tape(_Stored):
    version: int
    complete: bool
    decisions: list[_StoredDecision]


class _Failure(_Stored):
    kind: StorableKind
    message: str
    check: str | None
    error_type: str | None
    origin: str | None
    location: str | None


class _Envelope(_Stored):
    format: str
    version: int
    identity: dict[str, Any]
    checksum: str
    hashing: Hashing
    options: RunOptions
    shrunk: bool
    failure: _Failure | None
    tape: _Tape
    trace: list[_StoredEvent]


@dataclass(frozen=True)
class ReplayCapsule:
    """A passing run or a reproducible failure, with what is needed to verify it later."""

    identity: ReplayIdentity
    report: RunReport

    @staticmethod
    def encode(report: RunReport, identity: ReplayIdentity) -> bytes:
        require_storable(report)
        document = msgspec.to_builtins(_envelope(report, identity))
        if report.runtime.fault_model_version == 1:
            for name in ADDED_IN_MODEL_2:
                document["options"]["faults"].pop(name, None)
        document["checksum"] = _checksum(document)
        data = f"{_lay_out(document)}\n".encode()
        if len(data) > MAX_DOCUMENT_BYTES:
            raise ReplayUsageError(
                f"{len(report.trace):,} events are too many for a capsule of {MAX_DOCUMENT_BYTES >> 20} MiB"
            )
        return data

    @classmethod
    def decode(cls, data: bytes | str, where: str = "the capsule") -> Self:
        """`where` names the capsule in errors."""
        document = parse_json(data.encode(errors="surrogatepass") if isinstance(data, str) else data, where)
        _require_known_format(document, where)
        try:
            envelope = msgspec.convert(document, _Envelope)
            if not envelope.tape.complete:
                raise IncompleteDecisionTape(f"{where} holds an incomplete tape, which cannot be replayed")
            capsule = cls(msgspec.convert(envelope.identity, ReplayIdentity), _report(envelope))
            if envelope.checksum != _checksum(document):
                raise ValueError("its content does not match its checksum, so it was edited or damaged")
        except (msgspec.ValidationError, ValueError, TypeError, ArithmeticError) as error:
            raise ReplayFormatError(f"{where} is malformed: {error}") from None
        return capsule


def require_storable(report: RunReport) -> None:
    failure = report.failure
    if not report.tape_complete and not (failure and failure.kind == "replay_diverged"):
        raise IncompleteDecisionTape(f"the run's worker was killed or died, and left no tape ({failure})")
    if failure and failure.kind not in get_args(StorableKind):
        raise UnreproducibleRun(f"only a run that replays can be a capsule, and this one ended in {failure}")


def _envelope(report: RunReport, identity: ReplayIdentity) -> _Envelope:
    decisions = [
        _StoredDecision(
            site_id=decision.site_id,
            logical_time_ns=decision.logical_time_ns,
            microstep=decision.microstep,
            preceding_event=None if decision.preceding_event is None else decision.preceding_event.index,
            kind=decision.alternatives.kind,
            selected=decision.selected,
            size=decision.alternatives.size,
            data=None if decision.data is None else decision.data.hex(),
        )
        for decision in report.tape
    ]
    return _Envelope(
        format=CAPSULE_FORMAT,
        version=CAPSULE_VERSION,
        identity=vars(identity) | vars(report.runtime),
        checksum="",
        hashing=report.hashing,
        options=dataclasses.replace(report.options, metadata=to_json(report.options.metadata)),
        shrunk=report.shrunk,
        failure=msgspec.convert(report.failure, _Failure | None, from_attributes=True),
        tape=_Tape(TAPE_VERSION, report.tape_complete, decisions),
        trace=[
            _StoredEvent(event.time_ns, event.name, json.loads(event.payload_json)) for event in report.trace
        ],
    )


def _report(envelope: _Envelope) -> RunReport:
    trace = tuple(
        TraceEvent(index, event.time_ns, event.name, _payload_json(event.payload, index))
        for index, event in enumerate(envelope.trace)
    )
    tape = tuple(_decision(stored, index, trace) for index, stored in enumerate(envelope.tape.decisions))
    validate_tape(tape)
    if (traced := sum(event.name.startswith(CHOICE_PREFIX) for event in trace)) != len(tape):
        raise ValueError(f"the trace holds {traced:,} choices, and the tape {len(tape):,}")
    if not 0 <= (envelope.hashing.seed or 0) < 2**32:
        raise ValueError(f"{envelope.hashing.seed} is not a hash seed")
    return RunReport(
        options=dataclasses.replace(envelope.options, metadata=from_json(envelope.options.metadata)),
        failure=RunFailure(**msgspec.structs.asdict(envelope.failure)) if envelope.failure else None,
        trace=trace,
        tape=tape,
        shrunk=envelope.shrunk,
        runtime=msgspec.convert(envelope.identity, Runtime),
        hashing=envelope.hashing,
    )


def _payload_json(payload: object, index: int) -> str:
    try:
        from_json(payload)
        return canonical_json(payload)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise ValueError(f"event {index} of the trace has a bad payload: {error}") from None


def _decision(stored: _StoredDecision, index: int, trace: tuple[TraceEvent, ...]) -> Decision:
    if stored.preceding_event is not None and stored.preceding_event >= len(trace):
        raise ValueError(
            f"decision {index} follows event {stored.preceding_event}, which is not in the trace"
        )
    return Decision(
        stored.site_id,
        stored.logical_time_ns,
        stored.microstep,
        None if stored.preceding_event is None else trace[stored.preceding_event],
        Alternatives(stored.kind, stored.size),
        stored.selected,
        None if stored.data is None else bytes.fromhex(stored.data),
    )


def _require_known_format(document: Any, where: str) -> None:
    if not isinstance(document, dict) or document.get("format") != CAPSULE_FORMAT:
        raise ReplayFormatError(f"{where} is not a replay capsule: its format is not {CAPSULE_FORMAT!r}")
    for name, part, known in (
        ("capsule", document, CAPSULE_VERSION),
        ("tape", document.get("tape"), TAPE_VERSION),
    ):
        if isinstance(part, dict) and part.get("version") != known:
            raise ReplayFormatError(
                f"{where} has {name} version {part.get('version')!r}, and this release reads version {known}"
            )


def _checksum(document: dict[str, Any]) -> str:
    """Of the content, not the text. The identity is left out, so that a wrong one is refused by name."""
    content = {key: value for key, value in document.items() if key not in ("checksum", "identity")}
    return blake3(canonical_json(content).encode()).hexdigest(16)


def _lay_out(document: dict[str, Any], indent: str = "") -> str:
    """One line for each decision and each event, for people and for diffs."""
    inner = indent + "  "
    members = []
    for key, value in document.items():
        if key == "tape":
            text = _lay_out(value, inner)
        elif isinstance(value, list) and value:
            rows = ",\n".join(f"{inner}  {json.dumps(row)}" for row in value)
            text = f"[\n{rows}\n{inner}]"
        else:
            text = json.dumps(value)
        members.append(f'{inner}"{key}": {text}')
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"


# The identity is within this much of the start of a capsule as we write it.
_HEAD_BYTES = 8192


def load_capsule(path: Path | str) -> ReplayCapsule:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise ReplayUsageError(f"cannot read {path}: {error.strerror}") from error
    return ReplayCapsule.decode(data, str(path))


def save_capsule(report: RunReport, identity: ReplayIdentity, folder: Path | str) -> Path:
    """The file is named after its content, so it never replaces a different capsule."""
    data = ReplayCapsule.encode(report, identity)
    path = Path(folder, f"{_name_start(identity.sut)}{report.seed}-{blake3(data).hexdigest(4)}.json")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ReplayUsageError(f"cannot make the folder {folder}: {error.strerror}") from error
    with atomic_write(path, overwrite=True) as file:
        file.write(data)
    return path


def saved_capsules(folder: Path, sut: str) -> dict[Path, ReplayCapsule]:
    """The capsules of `sut` in the folder, renamed ones included. One that is damaged is an error."""
    paths = sorted(path for path in folder.glob("*.json") if path.is_file() and _may_belong(path, sut))
    capsules = {path: load_capsule(path) for path in paths}
    return {path: capsule for path, capsule in capsules.items() if capsule.identity.sut == sut}


def _may_belong(path: Path, sut: str) -> bool:
    """Every test looks through the whole folder, so it reads only the start of the others' capsules."""
    with suppress(OSError), path.open("rb") as file:
        if f'"sut": {json.dumps(sut)}'.encode() in file.read(_HEAD_BYTES):
            return True
    return path.name.startswith(_name_start(sut))


def _name_start(sut: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", sut)[-60:].strip("-") or "capsule"
    return f"{name}-seed"
