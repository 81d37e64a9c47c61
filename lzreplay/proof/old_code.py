"""Make a worker run a git revision's code, while its working directory and source stay the real ones."""

import filecmp
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path, PurePath
from types import CodeType, ModuleType
from zipimport import zipimporter

from lzreplay.errors import ReplayProofError, ReplayUsageError, ReplayWorkerError
from lzreplay.loading import NotDefined
from lzreplay.patches import set_for_now
from lzreplay.proof.new_code import Twins, found_by_others
from lzreplay.revisions import files_of
from lzreplay.user_code import is_project_path

_MOST_LINKS = 40
_FILE_NAME = re.compile(r"[\w.-]+\.\w+")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_IF_MOVED = (
    ". Both sides need the subject under one name, and --rename does not apply to it. If the change "
    "moves it, leave a module at the old place that imports it, and give the old name."
)


@dataclass(frozen=True)
class OldCode:
    """`root` is a copy of `checkout` at `revision`, which is `commit`.

    Under `real_paths`, a module's `__file__` is its path in the checkout, though its code is the copy's.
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
                if copy and (os.path.lexists(copy) or self.was_added(copy, untracked=False)):
                    return os.path.join(copy, *rest)
                rest[:0] = PurePath(os.readlink(reached)).parts
                reached, links = os.path.dirname(reached), links + 1
        return self._moved(reached)

    def was_added(self, copy: str, *, untracked: bool = True) -> bool:
        """Whether this path of the copy is missing, while git tracks today's or would add it."""
        if os.path.lexists(copy):
            return False
        folder, name = os.path.split(copy)
        return not _held_today(self, untracked).isdisjoint(
            [copy, os.path.join(os.path.realpath(folder), name)]
        )

    def shown(self, text: str) -> str:
        """With the copy's paths as the checkout's, since the copy is gone by the time they are read."""
        text = text.replace(self.root, self.checkout).replace(str(self._top), "")
        return text.replace(os.path.join(os.getcwd(), ""), "")

    def shows_in(self, text: str | None) -> bool:
        """Whether a value holds a path of the copy. Its start may have been cut off."""
        return self._top.parent.name in (text or "")

    def blamed_for(self, error: ReplayProofError) -> ReplayProofError:
        kind = ReplayWorkerError if isinstance(error, ReplayWorkerError) else ReplayProofError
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
            return not filecmp.cmp(copy, today, shallow=False)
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


def compile_from_source(stack: ExitStack, old_code: OldCode | None) -> None:
    """Python trusts cached bytecode after an edit that keeps a file's size and its time to the second."""
    get_code = SourceFileLoader.get_code

    @cache
    def compiled(path: str) -> CodeType:
        # A file that is loaded by its path comes past every finder.
        copy = old_code and old_code.in_copy(path)
        path = copy if copy and os.path.isfile(copy) else path
        loader = SourceFileLoader("", path)
        return loader.source_to_code(loader.get_data(path), path)

    def get_current_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        is_plain = type(loader) is SourceFileLoader and is_project_path(loader.path)
        return compiled(loader.path) if is_plain else get_code(loader, name)

    set_for_now(stack, SourceFileLoader, "get_code", get_current_code)


class OldImports:
    """A finder that goes before all others, so that no kind of editable install leads past it."""

    def __init__(self, code: OldCode) -> None:
        self._code = code

    def install(self) -> None:
        code, cwd = self._code, os.getcwd()
        copies = [code.in_copy(entry) or entry for entry in (cwd, *sys.path)]
        # The real folders stay at the end, for what git does not hold. The layout may have changed since.
        sys.path[:] = dict.fromkeys([*copies, os.path.join(code.root, "src"), code.root, cwd, *sys.path])
        for name, file in loaded_files():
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
        if spec is None and path:
            spec = PathFinder.find_spec(name, list(map(self._code.in_checkout, path)))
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
        file = os.path.relpath(copy, self._code.root)
        if archive and os.path.isfile(copy):
            raise ModuleNotFoundError(f"{file} of {self._code.revision} has no {name}", name=name)
        if self._code.was_added(copy):
            raise ModuleNotFoundError(f"{self._code.revision} has no {file}", name=name)
        self._code.borrowed.add(file)
        return spec

    def _among_copies(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Search the revision's own version of each folder and archive that the code has put on the path."""
        copies = [self._code.in_copy(entry) for entry in path or sys.path if isinstance(entry, str)]
        return PathFinder.find_spec(name, list(filter(None, copies)))

    def check(self) -> dict[str, set[str]]:
        """Raise unless the old code really ran. Returns notes on the files that may not have been its own."""
        code, files = self._code, dict(loaded_files())
        twins, homes = Twins(Path(code.checkout)), _project_folders(code)
        for name, file in files.items():
            if "." in name or name in sys.stdlib_module_names or name.startswith("lzreplay"):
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
        if not any(map(code.holds, files.values())):
            raise ReplayUsageError(
                f"the replay ran no code from the repository {code.checkout}, so nothing was compared"
            )
        own = [file for file in files.values() if code.holds(file)]
        sources = [file for file in own if file.endswith(".py") and os.path.isfile(file)]
        # A module's file may lie in an archive.
        code.served.update(str(above) for file in own for above in PurePath(file).parents)
        return {
            "from_the_working_tree": code.borrowed,
            "changed_files_that_a_library_may_have_read_from_the_working_tree": _unserved(code, sources),
        }


def _unserved(code: OldCode, sources: Sequence[str]) -> set[str]:
    """The changed data files that the old code names, and that it never asked Python for.

    A C library opens a relative path by itself, and so gets the working tree's file on both sides.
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


def loaded_files() -> Iterator[tuple[str, str]]:
    """Each module's name, and the file that its code came from."""
    for name, module in list(sys.modules.items()):
        if name == "__main__":
            continue
        if isinstance(module, ModuleType) and isinstance(file := vars(module).get("__file__"), str):
            loader = vars(module).get("__loader__")
            yield name, loader.path if isinstance(loader, SourceFileLoader) else file
