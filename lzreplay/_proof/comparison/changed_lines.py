"""Say which of the lines that a change makes in replay code were reached."""

import os
from pathlib import Path

from lzreplay._base.imports import imported_closure
from lzreplay._base.revisions import files_of
from lzreplay._proof.revision.old_code import OldCode
from lzreplay._reach.edits import edits_between
from lzreplay._reach.lines import ChangedLine, ChangedLines, name_of
from lzreplay._reach.outline import Outline
from lzreplay._reach.reach import Reach
from lzreplay._reach.replay_code import ReplayCode
from lzreplay._reach.tracer import Tracing


class Change:
    """The edits to Python files since a revision, whether or not they are committed or tracked."""

    def __init__(self, old_code: OldCode) -> None:
        self._checkout, self._copy = Path(old_code.checkout), Path(old_code.root)
        today = (file.relative_to(self._checkout) for file in files_of(self._checkout, untracked=True))
        names = {str(name) for name in today if name.suffix == ".py"}
        for folder, _, files in os.walk(self._copy):
            names |= {os.path.relpath(f"{folder}/{one}", self._copy) for one in files if one.endswith(".py")}
        changed = sorted(name for name in names if old_code.differs(str(self._copy / name)))
        self._old = {name: Outline(self._copy / name) for name in changed}
        self._new = {name: Outline(self._checkout / name) for name in changed}
        self._edits = edits_between(self._old, self._new)

    def tracing(self, *, old: bool) -> Tracing | None:
        """The least that one side must trace. Only the revision can run a line that has been deleted."""
        if not (edits := [edit for edit in self._edits if edit.is_in_old == old]):
            return None
        if not all(edit.site.function for edit in edits):
            return Tracing("lines")  # Any file may use a constant.
        return Tracing("lines", {edit.definition.outline.path.name for edit in edits})

    def lines(self, old: Reach, new: Reach) -> ChangedLines:
        """A line was reached only if each edit to it was."""
        codes = {
            True: ReplayCode(old, self._imported_in_the_revision, self._old.values()),
            False: ReplayCode(new, known=self._new.values()),
        }
        reached: dict[tuple[str, int, bool], bool] = {}
        for edit in dict.fromkeys(self._edits):
            if (code := codes[edit.is_in_old]).holds(edit.definition, edit.site):
                place = edit.file, edit.line, edit.is_deleted
                reached[place] = reached.get(place, True) and code.has_run(edit.definition, edit.site)
        return ChangedLines(sorted(self._line(*place, is_reached) for place, is_reached in reached.items()))

    def _line(self, name: str, number: int, is_deleted: bool, is_reached: bool) -> ChangedLine:
        text = (self._old if is_deleted else self._new)[name].text_of(number)
        return ChangedLine(name_of(self._checkout / name), number, is_deleted, is_reached, text)

    def _imported_in_the_revision(self, *starts: Path) -> set[Path]:
        """An absolute import leads to today's file, and the revision may have had others too."""
        found = imported_closure(*starts)
        today = {
            file for file in found if file.is_relative_to(self._checkout) and self._copy not in file.parents
        }
        gone = {one.path for name, one in self._old.items() if not self._new[name].path.exists()}
        return (found - today) | {self._copy / file.relative_to(self._checkout) for file in today} | gone
