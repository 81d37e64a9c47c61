"""The two files of a pair, with the field names of the regression-oracle contract."""

from __future__ import annotations

import copy
import json
import math
import os
import sys
from collections.abc import Mapping, Set
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

import msgspec

from lzreplay._base.atomic import atomic_write
from lzreplay._base.json_documents import MAX_DOCUMENT_BYTES, parse_json
from lzreplay._base.text import count
from lzreplay.errors import ReplayFormatError, ReplayUsageError

if TYPE_CHECKING:
    from lzreplay._fingerprint.log import ReplayLog

Identifier = Annotated[str, msgspec.Meta(min_length=1)]
Index = Annotated[int, msgspec.Meta(ge=0)]
T = TypeVar("T")


# An unknown field is refused because a misspelt `params` would otherwise be dropped without a word.
class _WireStruct(
    msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True
):
    def to_wire(self) -> dict[str, Any]:
        wire: dict[str, Any] = json.loads(self.to_bytes())
        return wire

    def to_bytes(self) -> bytes:
        text = json.dumps(msgspec.to_builtins(self), indent=2, ensure_ascii=False, allow_nan=False)
        # UTF-8 cannot hold half of a surrogate pair, and its backslash form is also its JSON escape.
        return f"{text}\n".encode(errors="backslashreplace")


class _Document(_WireStruct, frozen=True):
    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls.from_bytes(read_bytes(Path(path)), os.fspath(path))

    @classmethod
    def from_bytes(cls, data: bytes, where: str) -> Self:
        return convert(parse_json(data, where), cls, where)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        with atomic_write(Path(path), overwrite=overwrite) as file:
            file.write(self.to_bytes())


class Submission(_WireStruct, frozen=True):
    action_id: Identifier
    params: dict[str, Any] | None = None


class Decision(_WireStruct, frozen=True):
    """`index` counts submissions, and `seq` only the accepted ones. Both start at 0."""

    index: Index
    seq: Index | None
    action_id: Identifier
    accepted: bool
    reason: Identifier | None = None

    def __post_init__(self) -> None:
        if self.accepted != (self.reason is None):
            raise ValueError("`reason` must be given if `accepted` is false, and only then")
        if self.accepted == (self.seq is None):
            raise ValueError("`seq` must be null if `accepted` is false, and only then")


class Outcome(_Document, frozen=True):
    final_status: Identifier
    accepted_actions: Index
    decisions: tuple[Decision, ...]
    achievements: tuple[Identifier, ...]
    terminal: Any = None

    def __post_init__(self) -> None:
        for position, decision in enumerate(self.decisions):
            if decision.index != position:
                raise ValueError(
                    f"`index` must be {position}, not {decision.index} - at `$.decisions[{position}]`"
                )


class Fixture(_Document, frozen=True, kw_only=True):
    """Inputs only. `captured_under` is the version of the engine that recorded the outcome."""

    name: Identifier
    # With `dict` itself as the factory, an empty config would be left out, and the contract requires it.
    config: dict[str, Any] = msgspec.field(default_factory=lambda: dict[str, Any]())
    campaign_version: Identifier | None = None
    captured_under: Identifier
    submissions: tuple[Submission, ...]

    def __post_init__(self) -> None:
        campaign_id_of(self.config)

    def require_parallel(self, outcome: Outcome, where: str = "the outcome") -> None:
        """Refuse an outcome that was recorded from other submissions."""
        advice = "If the fixture was edited, regenerate the outcome with `lzreplay corpus accept`."
        if len(outcome.decisions) != len(self.submissions):
            raise ReplayFormatError(
                f"{where}: `decisions` holds {len(outcome.decisions):,}, and the fixture has "
                f"{count(len(self.submissions), 'submission')}. {advice}"
            )
        for submission, decision in zip(self.submissions, outcome.decisions, strict=True):
            if submission.action_id != decision.action_id:
                raise ReplayFormatError(
                    f"{where}: `decisions[{decision.index}].actionId` is {decision.action_id!r}, and the "
                    f"fixture submits {submission.action_id!r}. {advice}"
                )

    def replay_log(self, outcome: Outcome) -> ReplayLog:
        """The submissions that `outcome` says were accepted, as events with `params` as their payload."""
        from lzreplay._fingerprint.log import ReplayEvent, ReplayLog

        self.require_parallel(outcome)
        return ReplayLog(
            [
                ReplayEvent(decision.seq, submission.action_id, copy.deepcopy(submission.params or {}))
                for submission, decision in zip(self.submissions, outcome.decisions, strict=True)
                if decision.seq is not None
            ]
        )


def campaign_id_of(config: dict[str, Any]) -> str | None:
    campaign_id = config.get("campaignId")
    if campaign_id is None or (isinstance(campaign_id, str) and campaign_id):
        return campaign_id
    raise ReplayUsageError(f"`config.campaignId` must be text that is not empty, and is {campaign_id!r}")


def read_bytes(path: Path) -> bytes:
    """At most one byte more than `parse_json` takes."""
    try:
        if path.exists() and not path.is_file():
            raise ReplayUsageError(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as file:
            return file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise ReplayUsageError(f"cannot read {path}: {error.strerror}") from error


def convert(parsed: object, shape: type[T], where: str) -> T:
    if (path := _path_to_non_finite(parsed)) is not None:
        raise ReplayFormatError(f"{where}: JSON has no NaN or infinite numbers - at `${path}`")
    try:
        return msgspec.convert(parsed, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ReplayFormatError(f"{where}: {error}") from error


def _path_to_non_finite(value: object) -> str | None:
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if (rest := _path_to_non_finite(member)) is not None:
                return f".{key}{rest}" if isinstance(value, dict) else f"[{key}]{rest}"
    return "" if isinstance(value, float) and not math.isfinite(value) else None


def as_json(value: object) -> Any:
    """`value` as a file would give it back, with sets sorted. A `ValueError` if it has no such form."""
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=_builtin_form))
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def _builtin_form(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(map(as_json, value), key=json.dumps)
    return msgspec.to_builtins(value, order="deterministic")


class NewFixture(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """What `corpus add` is given. Any fixture is one too, such as one that came with a bug report."""

    submissions: tuple[Submission, ...]
    config: dict[str, Any] = msgspec.field(default_factory=dict)
    campaign_version: Identifier | None = None
    name: str | None = None
    captured_under: str | None = None


def read_submissions(source: str) -> NewFixture:
    """`source` is a path, or `-` for standard input."""
    if source == "-":
        data, where = sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1), "standard input"
    else:
        data, where = read_bytes(Path(source)), source
    parsed = parse_json(data, where)
    if isinstance(parsed, list):
        return NewFixture(convert(parsed, tuple[Submission, ...], where))
    return convert(parsed, NewFixture, where)


def parse_config(text: str) -> dict[str, Any]:
    return convert(parse_json(os.fsencode(text), "--config"), dict[str, Any], "--config")
