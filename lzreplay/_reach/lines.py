"""The lines that a check reached: those of a change, and under `--reach` all those of the replay code."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lzreplay._base.text import count
from lzreplay._base.user_code import format_location


@dataclass(frozen=True, order=True)
class ChangedLine:
    """A line that `is_deleted` has the revision's file, number and text, and was reached if it ran there.

    One that `is_unsure` is not known to be reached: it is an entry of a table or an enum that was used.
    """

    file: str
    number: int
    is_deleted: bool
    is_reached: bool
    text: str
    is_unsure: bool = False
    ran_in_part: bool = False

    @property
    def location(self) -> str:
        return f"{self.file}:{self.number}"

    def __str__(self) -> str:
        remarks = {
            "deleted": self.is_deleted,
            "no lookup is known to have read it": self.is_unsure,
            "only part of it ran": self.ran_in_part,
        }
        said = ", ".join(remark for remark, holds in remarks.items() if holds)
        return f"{self.location} ({said})" if said else self.location


@dataclass(frozen=True)
class ChangedLines:
    lines: Sequence[ChangedLine] = ()

    @property
    def reached(self) -> list[ChangedLine]:
        return [line for line in self.lines if line.is_reached]

    @property
    def unreached(self) -> list[ChangedLine]:
        return [line for line in self.lines if not line.is_reached]

    @property
    def shortfall(self) -> str | None:
        if not (missed := len(self.unreached)):
            return None
        verb = "was" if missed == 1 else "were"
        return f"{missed:,} of {count(len(self.lines), 'changed line')} {verb} not reached"

    def to_json(self) -> dict[str, list[str]]:
        """A deleted line may have the number of a changed one. Then `unreached` has the say."""
        unreached = dict.fromkeys(line.location for line in self.unreached)
        reached = dict.fromkeys(line.location for line in self.reached if line.location not in unreached)
        return {"reached": list(reached), "unreached": list(unreached)}


@dataclass(frozen=True)
class FileCounts:
    """The replay code of one file. `branches` gives a line's number of ways out, and how many were taken."""

    path: str
    name: str
    statements: list[int]
    missing: list[int]
    branches: dict[int, tuple[int, int]]
    arcs: set[tuple[int, int]]

    @property
    def partial(self) -> list[int]:
        """The lines that ran, and did not go each way."""
        short = (line for line, (ways, taken) in self.branches.items() if taken < ways)
        return sorted(set(short).difference(self.missing))


@dataclass(frozen=True)
class Counts:
    files: Sequence[FileCounts]

    @property
    def unreached(self) -> list[str]:
        return [f"{file.name}:{line}" for file in self.files for line in file.missing]

    @property
    def partial(self) -> list[str]:
        return [f"{file.name}:{line}" for file in self.files for line in file.partial]

    @property
    def lines(self) -> dict[str, int]:
        total = sum(len(file.statements) for file in self.files)
        return {"reached": total - len(self.unreached), "total": total}

    @property
    def branches(self) -> dict[str, int]:
        each = [one for file in self.files for one in file.branches.values()]
        return {"reached": sum(taken for _, taken in each), "total": sum(ways for ways, _ in each)}

    def to_json(self) -> dict[str, object]:
        return {
            "lines": {**self.lines, "unreached": self.unreached},
            "branches": {**self.branches, "partial": self.partial},
        }


def name_of(file: Path | str) -> str:
    """A file as a finding's location spells it."""
    return format_location(str(file), 0).removesuffix(":0")
