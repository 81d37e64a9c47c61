"""Say which of the lines that a change makes in replay code were reached."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from lzreplay._base.imports import imported_closure
from lzreplay._base.revisions import files_of
from lzreplay._proof.revision.old_code import OldCode
from lzreplay._reach.edits import Edit, edits_between
from lzreplay._reach.lines import ChangedLine, ChangedLines, name_of
from lzreplay._reach.outline import Outline, last_name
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

    def tracing(self, *, old: bool, at_least: Tracing | None = None) -> Tracing | None:
        """The least that one side must trace. Only the revision can run a line that has been deleted."""
        if not (edits := [edit for edit in self._edits if edit.is_in_old == old]):
            return at_least
        if any(not one.site.function or _depends_on_its_users(one) for one in edits):
            # Any file may use it, and may do so in one arm of a decision.
            return replace(at_least or Tracing("lines"), spans=True)
        files = {edit.definition.outline.path.name for edit in edits}
        return replace(at_least or Tracing("lines", files), spans=any(edit.site.span for edit in edits))

    def lines(self, old: Reach, new: Reach) -> ChangedLines:
        """A line was reached only if each edit to it was."""
        codes = {
            True: ReplayCode(old, self._imported_in_the_revision, self._old.values()),
            False: ReplayCode(new, known=self._new.values()),
        }
        # None stands for an edit of which it cannot be known.
        reached = defaultdict[tuple[str, int, bool], set[bool | None]](set)
        statements = (
            each for side in self._new.values() for one in side.definitions for each in one.statements
        )
        names = {last_name(token.node) for statement in statements for token in statement.tokens}
        begun = set[tuple[str, int, bool]]()
        for edit in dict.fromkeys(self._edits):
            code, one = codes[edit.is_in_old], edit.definition
            if edit.has_lost_its_name:
                if code.misses_a_use(one, names, is_moved=edit.is_moved):
                    reached[edit.file, edit.line, edit.is_deleted].add(False)
            elif code.is_declared(one) if edit.is_moved else code.holds(one, edit.site):
                reached[edit.file, edit.line, edit.is_deleted].add(code.has_run(one, edit.site))
                if edit.site.function and edit.site.span and edit.is_in_old == edit.is_deleted:
                    whole_line = replace(edit.site, lines=frozenset([edit.line]), span=None)
                    if code.has_run(one, whole_line) and not code.has_run(one, edit.site):
                        begun.add((edit.file, edit.line, edit.is_deleted))
        lines = (self._line(*place, answers, place in begun) for place, answers in reached.items())
        return ChangedLines(sorted(lines))

    def _line(
        self, name: str, number: int, is_deleted: bool, answers: set[bool | None], ran_in_part: bool
    ) -> ChangedLine:
        text = (self._old if is_deleted else self._new)[name].text_of(number)
        is_unsure = None in answers and False not in answers
        file = name_of(self._checkout / name)
        return ChangedLine(file, number, is_deleted, all(answers), text, is_unsure, ran_in_part)

    def _imported_in_the_revision(self, *starts: Path) -> set[Path]:
        """An absolute import leads to today's file, and the revision may have had others too."""
        found = imported_closure(*starts)
        today = {
            file for file in found if file.is_relative_to(self._checkout) and self._copy not in file.parents
        }
        gone = {one.path for name, one in self._old.items() if not self._new[name].path.exists()}
        return (found - today) | {self._copy / file.relative_to(self._checkout) for file in today} | gone


def _depends_on_its_users(edit: Edit) -> bool:
    return bool(edit.has_lost_its_name or edit.site.default_of or edit.site.entry)
