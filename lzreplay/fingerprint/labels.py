"""The user's rules for labels: which to ignore, and which were renamed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache

from lzreplay.errors import ReplayUsageError

# A driver adds the cell LABEL + OPTIONAL to say that LABEL may be new. That cell itself is never compared.
OPTIONAL = ".__optional__"


@dataclass(frozen=True)
class LabelRules:
    """`ignore` holds globs. `rename` maps the old name of a label or a class to its new one."""

    ignore: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.old_names) < len(self.rename):
            raise ReplayUsageError(
                "two renames lead to the same name, which would hide a change between them"
            )

    @property
    def old_names(self) -> dict[str, str]:
        return {new: old for old, new in self.rename.items()}

    def old_label(self, label: str) -> str | None:
        """What a renamed label was called. A rename also reaches the last part of a dotted one."""
        old_names = self.old_names
        if label in old_names:
            return old_names[label]
        head, dot, last = label.rpartition(".")
        return f"{head}{dot}{old_names[last]}" if last in old_names else None

    def ignores(self, label: str) -> bool:
        return bool(self.ignore) and _matches(label, self.ignore)


def parse_renames(renames: Iterable[str]) -> dict[str, str]:
    parsed: dict[str, str] = {}
    for rename in renames:
        old, _, new = (part.strip() for part in rename.partition("="))
        if not old or not new:
            raise ReplayUsageError(f"a rename is written OLD=NEW, not {rename!r}")
        if parsed.setdefault(old, new) != new:
            raise ReplayUsageError(f"{old!r} is renamed twice")
    return parsed


@lru_cache(maxsize=4096)
def _matches(label: str, globs: tuple[str, ...]) -> bool:
    # A label with brackets is no glob for itself.
    return label in globs or any(fnmatchcase(label, glob) for glob in globs)
