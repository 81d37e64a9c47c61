"""Make a worker import a git revision's code from a copy of it, and check that it did."""

import filecmp
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path, PurePath
from types import ModuleType
from zipimport import zipimporter

from lzreplay._base.loading import NotDefined
from lzreplay._base.notes import Topic
from lzreplay._base.patches import found_by_others
from lzreplay._base.revisions import files_of
from lzreplay._base.user_code import is_engine_module, is_project_path, loaded_files
from lzreplay._proof.revision.new_code import Twins
from lzreplay.errors import ReplayProofError, ReplaySourceError, ReplayUsageError, ReplayWorkerError

_BORROWED = Topic(
    "from_the_working_tree", "Not in git, so both sides used the working tree's", weakens_pass=False
)
_UNSERVED = Topic("changed_files_that_a_library_may_have_read_from_the_working_tree")
_MOST_LINKS = 40
_FILE_NAME = re.compile(r"[\w.-]+\.\w+")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_IF_MOVED = ". If the change moves or renames the subject, give its old name as --old-subject MODULE:NAME."


class UnreadableInRevision(ReplayProofError):
    """The revision's code cannot read today's source, or one stream of it."""


@dataclass(frozen=True)
class OldCode:
    """`root` is a copy of `checkout` at `revision`, which is `commit`.

    Under `real_paths`, a module's `__file__` and the working directory are given as the checkout's.
    In a worker, `borrowed` gathers the files that the old code used and that git does not hold, and
    `served` the paths of the copy that it was led to.
    """

    revision: str
    commit: str
    checkout: str
    root: str
    real_paths: bool = False
    borrowed: set[str] = field(default_factory=set, compare=False)
    served: set[str] = field(default_factory=set, compare=False)

    def in_copy(self, path: str) -> str | None:
        """The counterpart of a path of the checkout, unless it is a library's, as in a `.venv` there.

        A symbolic link that git holds is not followed, since the revision's may lead elsewhere.
        """
        if not is_project_path(os.path.realpath(path)):
            return None
        reached, rest, links = "", list(PurePath(os.getcwd(), path).parts), 0
        while rest and links < _MOST_LINKS:
            reached = os.path.normpath(os.path.join(reached, rest.pop(0)))
            if reached == self.root:
                return None
            if os.path.islink(reached):
                copy = self._moved(reached)
                if copy and (os.path.lexists(copy) or copy in _held_today(self, False)):
                    return os.path.join(copy, *rest)
                rest[:0] = PurePath(os.readlink(reached)).parts
                reached, links = os.path.dirname(reached), links + 1
        return self._moved(reached)

    def working_folder(self) -> str:
        """The folder of the copy that stands for this process's own."""
        os.makedirs(folder := self.in_copy(os.getcwd()) or os.getcwd(), exist_ok=True)
        return folder

    def is_untracked(self, copy: str) -> bool:
        """Whether the checkout has this path of the copy, and git neither tracks nor ignores it."""
        return copy in _held_today(self, True) and copy not in _held_today(self, False)

    def is_link_to_today(self, copy: str) -> bool:
        """Whether this path of the copy is the checkout's own, as for a file that git ignores."""
        real = os.path.join(os.path.realpath(os.path.dirname(copy)), os.path.basename(copy))
        target = os.readlink(real) if os.path.islink(real) else real
        return self.holds(copy) and target == self.in_checkout(copy)

    def shown(self, text: str) -> str:
        """With the copy's paths as the checkout's, since the copy is gone by the time they are read."""
        text = text.replace(self.root, self.checkout).replace(str(self._top), "")
        return text.replace(os.path.join(os.getcwd(), ""), "")

    def shows_in(self, text: str | None) -> bool:
        """Whether a value holds a path of the copy. Its start may have been cut off."""
        return self._top.parent.name in (text or "")

    def blamed_for(self, error: ReplayProofError) -> ReplayProofError:
        kind = ReplayWorkerError if isinstance(error, ReplayWorkerError) else ReplayProofError
        kind = UnreadableInRevision if isinstance(error, ReplaySourceError) else kind
        advice = _IF_MOVED if isinstance(error, NotDefined) else ""
        return kind(self.shown(f"under {self.revision}: {error}{advice}"))

    def holds(self, path: str) -> bool:
        """Whether a path is in the copy."""
        return os.path.join(path, "").startswith(os.path.join(self.root, ""))

    def in_checkout(self, path: str) -> str:
        return self.checkout + path.removeprefix(self.root) if self.holds(path) else path

    def changed_files(self) -> list[str]:
        """The tracked files that the working tree has changed, added or removed."""
        held = {os.path.join(folder, name) for folder, _, names in os.walk(self.root) for name in names}
        copies = held | _held_today(self, untracked=False)
        return sorted(os.path.relpath(copy, self.root) for copy in copies if self.differs(copy))

    def differs(self, copy: str) -> bool:
        """Whether this file of the copy is not as the working tree has it."""
        today = self.in_checkout(copy)
        if os.path.isfile(copy) and os.path.isfile(today):
            return not os.path.samefile(copy, today) and not filecmp.cmp(copy, today, shallow=False)
        return os.path.isfile(copy) or os.path.isfile(today)

    @property
    def _top(self) -> PurePath:
        """The folder that stands for the root of the file system."""
        return PurePath(self.root).parents[len(PurePath(self.checkout).parents) - 1]

    def _moved(self, path: str) -> str | None:
        inside = os.path.join(path, "").startswith(os.path.join(self.checkout, ""))
        return self.root + path.removeprefix(self.checkout) if inside else None


@cache
def _held_today(code: OldCode, untracked: bool) -> frozenset[str]:
    """As paths of the copy, folders included. Files that git ignores are not among them."""
    files = [
        code.root + str(file).removeprefix(code.checkout)
        for file in files_of(Path(code.checkout), untracked=untracked)
    ]
    folders = set(map(os.path.dirname, files))
    return frozenset([*files, *folders, *(str(above) for one in folders for above in PurePath(one).parents)])


class OldImports:
    """A finder that goes before all others, so that no kind of editable install leads past it."""

    def __init__(self, code: OldCode) -> None:
        self._code = code

    def install(self) -> None:
        code, cwd = self._code, os.getcwd()
        copies = [code.in_copy(entry) or entry for entry in (cwd, *sys.path)]
        # The layout may have changed since. The real folders stay, to show what the revision lacks.
        sys.path[:] = dict.fromkeys([*copies, os.path.join(code.root, "src"), code.root, cwd, *sys.path])
        for name, file in loaded_files().items():
            if code.in_copy(file):
                raise ReplayUsageError(f"{name} is imported as Python starts, so its old code cannot be run")
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = self._find(name, path, target)
        if spec and spec.has_location and spec.origin and self._code.real_paths:
            spec.origin = self._code.in_checkout(spec.origin)
        return spec

    def _find(self, name: str, path: Sequence[str] | None, target: ModuleType | None) -> ModuleSpec | None:
        spec = found_by_others(self, name, path, target)
        if spec is None:
            return self._among_copies(name, path)
        archive = spec.loader.archive if isinstance(spec.loader, zipimporter) else None
        origin = archive or (spec.origin if spec.has_location else None)
        if not origin or not (copy := self._code.in_copy(origin)):
            return spec
        if not archive and os.path.isfile(copy):
            return spec_from_file_location(name, copy)
        if (old := self._among_copies(name, path)) and old.has_location:
            return old
        file = os.path.relpath(self._code.in_copy(str(spec.origin)) or copy, self._code.root)
        raise ModuleNotFoundError(f"{self._code.revision} has no {file}", name=name)

    def _among_copies(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Search the revision's own version of each folder and archive that the code has put on the path."""
        copies = [self._code.in_copy(entry) for entry in path or sys.path if isinstance(entry, str)]
        return PathFinder.find_spec(name, list(filter(None, copies)))


def check_old_run(code: OldCode) -> dict[str, set[str]]:
    """Raise unless the old code really ran. Returns notes on the files that may not have been its own."""
    files, twins, homes = loaded_files(), Twins(Path(code.checkout)), _project_folders(code)
    for name, file in files.items():
        if "." in name or name in sys.stdlib_module_names or is_engine_module(name):
            continue
        if code.holds(file) or code.in_copy(file):
            continue
        if twins.counterpart(file) or any(_holds(home, name) for home in homes):
            raise ReplayUsageError(
                f"{name} is imported from {os.path.dirname(file)}, not from the repository, so both "
                "sides would run the same code. Install the project with `pip install -e .`."
            )
        if is_project_path(file):
            code.borrowed.add(os.path.realpath(file))
    copies = [code.in_copy(file) or file for file in files.values()]
    code.borrowed.update(os.path.relpath(one, code.root) for one in copies if code.is_link_to_today(one))
    if not (own := [one for one in copies if code.holds(one) and not code.is_link_to_today(one)]):
        raise ReplayUsageError(
            f"the replay ran no code from the repository {code.checkout}, so nothing was compared"
        )
    sources = [file for file in own if file.endswith(".py") and os.path.isfile(file)]
    # A module's file may lie in an archive.
    code.served.update(str(above) for file in own for above in PurePath(file).parents)
    return {_BORROWED: code.borrowed, _UNSERVED: _unserved(code, sources)}


def _unserved(code: OldCode, sources: Sequence[str]) -> set[str]:
    """The changed data files that the old code names, and that it never asked Python for.

    A C library that is given a path into the checkout gets the working tree's file on both sides.
    """
    texts = (Path(file).read_text(errors="replace") for file in sources)
    names = {name for text in texts for name in _FILE_NAME.findall(text) if not name.endswith(".py")}
    named = (copy for copy in _held_today(code, untracked=False) if os.path.basename(copy) in names)
    return {
        os.path.relpath(copy, code.root)
        for copy in named
        if copy not in code.served and os.path.isfile(code.in_checkout(copy)) and code.differs(copy)
    }


@cache
def _project_folders(code: OldCode) -> list[str]:
    """The folders of the copy that a package could have been installed from."""
    projects = {
        folder for folder, _, names in os.walk(code.root) if not set(names).isdisjoint(_PROJECT_FILES)
    }
    projects |= {code.root, code.in_copy(os.getcwd()) or code.root}
    return [os.path.join(project, inner) for project in projects for inner in ("", "src")]


def _holds(folder: str, module: str) -> bool:
    home = os.path.join(folder, module)
    return os.path.isfile(f"{home}.py") or os.path.isfile(os.path.join(home, "__init__.py"))
