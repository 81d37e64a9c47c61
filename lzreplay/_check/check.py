"""One check: a subject, a source, and every setting that bears on them.

The commands, the harness, the fixture and the config each build one. Flags, keys of the config and
the commands that reports suggest are all made from the fields here.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from lzreplay._base.locations import database_kind, one_source
from lzreplay._base.options import Option
from lzreplay._fingerprint.event import MAX_SEQ
from lzreplay._fingerprint.fingerprint import ReplayFingerprint
from lzreplay._fingerprint.labels import LabelRules, parse_renames
from lzreplay._reach.tracer import Tracing
from lzreplay._workers.time_limit import TIMEOUT_S
from lzreplay.errors import ReplayUsageError

_CHECKING = "verify prove compare"
_REPLAYING = f"record {_CHECKING} shrink sample"
_SPREADING = f"record {_CHECKING} sample"
_READING = f"{_REPLAYING} export"


@dataclass(frozen=True)
class Setting:
    """A field of `Check` as an option, with the commands that take it."""

    field: str
    option: Option
    commands: tuple[str, ...]


def _setting(default: object, commands: str, name: str, help: str, **details: Any) -> Any:
    if isinstance(default, bool):
        details["shape"] = "flag"
    elif isinstance(default, tuple):
        details["shape"], help = "many", f"{help} Repeatable."
    return field(default=default, metadata={"option": Option(name, help, **details), "commands": commands})


@dataclass(frozen=True)
class Check:
    """`subject` is an object or its `module:name`, and `source` a log, a path or a URL.

    `options` holds those of the adapters. A check that comes from the config has a `name`, and is
    `configured` as it stands there, before any flag.
    """

    subject: Any = None
    source: Any = None
    fingerprint: Path | str | ReplayFingerprint | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None
    configured: "Check | None" = field(default=None, repr=False)
    # Options that the config gives every check. Those that this one's adapters do not take are dropped.
    shared: frozenset[str] = frozenset()
    # The keys that took a ${VARIABLE}, as the config has them. Their values are never printed or stored.
    templates: Mapping[str, str] = field(default_factory=dict)
    # Reads this check from a revision's config, given where each path of the checkout is in a copy of it.
    in_revision: "Callable[[Callable[[str], str | None]], Check | None] | None" = field(
        default=None, repr=False, compare=False
    )
    # Names to observe that only the other side of a comparison need have.
    may_lack: frozenset[str] = frozenset()
    # Whether `prove` starts fresh interpreters. Only Python callers can turn that off.
    fresh: bool = True
    # The `encrypt_with` that the source was exported with, if the subject's own key does not open it.
    source_key: Any = field(default=None, repr=False)

    against: str | None = _setting(
        None, "compare shrink", "against", "The git revision that has the old code.", metavar="REVISION"
    )
    stride: int | None = _setting(
        None,
        f"record {_CHECKING}",
        "stride",
        "Take a checkpoint at every Nth event. Default: 1, or the fingerprint's.",
        metavar="N",
        type=int,
    )
    values: bool = _setting(
        False, "record", "values", "Keep the observed values, to show both sides of a divergence."
    )
    allow_appended: bool = _setting(
        False, "verify", "allow_appended", "Compare the recorded events, and only replay the new ones."
    )
    allow_deleted: bool = _setting(
        False,
        "record verify",
        "allow_deleted",
        "Skip recorded streams that have been erased whole, and count them.",
    )
    allow_new: bool = _setting(
        False,
        _CHECKING,
        "allow_new",
        "Pass added attributes, keys and optional fields, and list them.",
    )
    require_reach: bool = _setting(
        False, "compare", "require_reach", "Exit with 2 if a changed line of replay code is not reached."
    )
    reach: bool = _setting(
        False, f"record {_CHECKING}", "reach", "Count the lines and branches of replay code that run."
    )
    reach_data: str | None = _setting(
        None,
        f"record {_CHECKING}",
        "reach_data",
        "As --reach, and write the counts to a data file for coverage.py.",
        metavar="FILE",
    )
    old_subject: str | None = _setting(
        None,
        "compare shrink",
        "old_subject",
        "The subject's name in the revision, if it has moved since.",
        metavar="MODULE:NAME",
    )
    observe: tuple[str, ...] = _setting(
        (),
        _REPLAYING,
        "observe",
        "Also observe this property, or method without arguments.",
        metavar="NAME",
        observes=True,
    )
    rename: Mapping[str, str] = _setting(
        (),
        "record verify compare shrink",
        "rename",
        "A label, an event's field or a class has a new name.",
        metavar="OLD=NEW",
    )
    replays: int = _setting(
        2,
        "prove",
        "replays",
        "Replay at least N times, each varied. There are never fewer than six runs.",
        metavar="N",
        type=int,
    )
    pin_env: tuple[str, ...] = _setting(
        (), "prove shrink", "pin_env", "Never vary this environment variable.", metavar="NAME"
    )
    timeout_s: float = _setting(
        TIMEOUT_S,
        _REPLAYING,
        "timeout",
        f"Count an event as hung after this long. Default: {TIMEOUT_S:g}.",
        metavar="SECONDS",
        type=float,
    )
    jobs: int = _setting(
        1, _SPREADING, "jobs", "Spread streams over N processes.", metavar="N", type=int, least=1
    )
    scheduler: str | None = _setting(
        None, _SPREADING, "scheduler", "Spread streams over a Dask cluster.", metavar="ADDRESS"
    )
    scratch_db: str | None = _setting(
        None,
        _REPLAYING,
        "scratch_db",
        "Rebuild the subject's tables in a temporary schema of this PostgreSQL database.",
        metavar="URL",
        kind="connection",
    )
    setup: Any = _setting(
        None, _READING, "setup", "Call this function first, in each worker too.", kind="code"
    )
    adapter: str | None = _setting(
        None, _READING, "adapter", "Use this adapter, where several fit.", metavar="NAME"
    )
    streams: tuple[str, ...] = _setting(
        (), _READING, "stream", "Take only the streams whose ids match.", metavar="GLOB"
    )
    exclude_streams: tuple[str, ...] = _setting(
        (), _READING, "exclude_stream", "Leave out the streams whose ids match.", metavar="GLOB"
    )
    exclude_types: tuple[str, ...] = _setting(
        (), _READING, "exclude_type", "Leave out the aggregates or workflows of this type.", metavar="GLOB"
    )
    ignore: tuple[str, ...] = _setting(
        (),
        _REPLAYING,
        "ignore",
        "Leave out what this selects, as in Order:lines[*].note.",
        metavar="[TYPE:]LABEL[PATH]",
    )
    redact: bool = _setting(
        False, _REPLAYING, "redact", "Give each value's path and type, and not the value."
    )
    show_values: bool = _setting(
        False, _REPLAYING, "show_values", "Show values from an encrypted source, even off a terminal."
    )
    max_events: int | None = _setting(
        None, "sample", "max_events", "Keep the sample within N events.", metavar="N", type=int, least=1
    )
    scrub: Any = _setting(
        None, "export sample", "scrub", "Store what this function returns for each payload.", kind="code"
    )
    encrypt_with: Any = _setting(
        None,
        "export sample",
        "encrypt_with",
        "Encrypt with the key in this variable, or with this cipher or codec.",
        metavar="VARIABLE|MODULE:NAME",
        kind="code",
    )

    def __post_init__(self) -> None:
        values = vars(self)
        for setting in SETTINGS:
            if values[setting.field] is not None and not isinstance(values[setting.field], Mapping):
                values[setting.field] = setting.option.convert(values[setting.field])
        if not isinstance(self.rename, Mapping):
            values["rename"] = parse_renames(self.rename)
        if isinstance(self.source, os.PathLike):
            values["source"] = os.fspath(self.source)
        parts = self.source if isinstance(self.source, list | tuple) else ()
        if parts and all(isinstance(part, str | os.PathLike) for part in parts):
            values["source"] = one_source(parts)
        if isinstance(self.fingerprint, str | os.PathLike):
            values["fingerprint"] = Path(self.fingerprint)
        self._refuse_nonsense()

    def with_keywords(self, **keywords: Any) -> Self:
        """Lay settings over this check, by the names of their fields or flags. The rest are adapters'."""
        changes: dict[str, Any] = {"options": {**self.options, **keywords.pop("options", {})}}
        for name, value in keywords.items():
            if name == "deterministic":
                raise ReplayUsageError(
                    "there is no deterministic=. To check that a replay depends on its log alone, call "
                    "prove(log), which also names the cause when it does not."
                )
            if value is None:
                continue
            if name in _FIELDS:
                changes[_FIELDS[name]] = value
            else:
                changes["options"][name] = value
        return replace(self, **changes)

    @property
    def rules(self) -> LabelRules:
        return LabelRules(self.ignore, self.rename)

    @property
    def tracing(self) -> Tracing | None:
        """What `reach` needs of a replay."""
        return Tracing("arcs") if self.reach or self.reach_data else None

    def _refuse_nonsense(self) -> None:
        LabelRules(self.ignore, self.rename)
        if self.stride is not None and not 1 <= self.stride <= MAX_SEQ:
            raise ReplayUsageError(f"the stride must be a whole number of at least 1, not {self.stride!r}")
        if self.replays < 2:
            raise ReplayUsageError(f"a proof needs at least 2 replays, not {self.replays!r}")
        if not self.timeout_s > 0:
            raise ReplayUsageError(f"--timeout must be more than 0, not {self.timeout_s:g}")
        if self.scratch_db is not None and database_kind(self.scratch_db) != "postgresql":
            raise ReplayUsageError("--scratch-db takes a postgresql:// URL. SQLite needs no set-up.")
        if self.jobs > 1 and self.scheduler:
            raise ReplayUsageError("give --jobs or --scheduler, not both")
        if any(not name or "=" in name for name in self.pin_env):
            raise ReplayUsageError(
                "--pin-env takes a variable's name alone. Set its value in the environment."
            )


SETTINGS = [
    Setting(one.name, one.metadata["option"], tuple(one.metadata["commands"].split()))
    for one in fields(Check)
    if one.metadata
]
_FIELDS = {one.name: one.name for one in fields(Check)} | {one.option.name: one.field for one in SETTINGS}
