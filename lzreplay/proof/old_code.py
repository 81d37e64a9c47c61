"""Make a worker run a git revision's code, while its working directory and source stay the real ones."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import PurePath
from types import CodeType, ModuleType

from lzreplay.errors import ReplayProofError, ReplayUsageError, ReplayWorkerError
from lzreplay.loading import is_user_file
from lzreplay.patches import set_for_now


@dataclass(frozen=True)
class OldCode:
    """`root` is a copy of `checkout` at `revision`."""

    revision: str
    checkout: str
    root: str

    def in_copy(self, path: str) -> str | None:
        """The counterpart of a path of the checkout, unless it is a library's, as in a `.venv` there."""
        real = os.path.join(os.path.realpath(path), "")
        if not real.startswith(os.path.join(self.checkout, "")) or not is_user_file(real):
            return None
        return os.path.normpath(self.root + real.removeprefix(self.checkout))

    def was_added(self, copy: str) -> bool:
        """Whether this path of the copy is missing, while git tracks today's or would add it."""
        return copy in _held_today(self) and not os.path.lexists(copy)

    def shown(self, text: str) -> str:
        """With the copy's paths as the checkout's, since the copy is gone by the time they are read."""
        return text.replace(self.root, self.checkout).replace(os.path.join(os.getcwd(), ""), "")

    def blamed_for(self, error: ReplayProofError) -> ReplayProofError:
        kind = ReplayWorkerError if isinstance(error, ReplayWorkerError) else ReplayProofError
        return kind(self.shown(f"under {self.revision}: {error}"))

    def in_checkout(self, path: str) -> str:
        return self.checkout + path.removeprefix(self.root) if path.startswith(self.root) else path


@cache
def _held_today(code: OldCode) -> frozenset[str]:
    """As paths of the copy, folders included. Built files and those of submodules are not among them."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    done = subprocess.run(listing, cwd=code.checkout, capture_output=True, check=True)
    files = [PurePath(code.root, os.fsdecode(name)) for name in done.stdout.split(b"\0")]
    return frozenset(map(str, {*files, *(folder for file in files for folder in file.parents)}))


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
        is_plain = type(loader) is SourceFileLoader and is_user_file(loader.path)
        return compiled(loader.path) if is_plain else get_code(loader, name)

    set_for_now(stack, SourceFileLoader, "get_code", get_current_code)


class OldImports:
    """A finder that goes before all others, so that no kind of editable install leads past it."""

    def __init__(self, code: OldCode) -> None:
        self._code = code
        self._borrowed: set[str] = set()

    def install(self) -> None:
        code, cwd = self._code, os.getcwd()
        copies = [code.in_copy(entry) or entry for entry in (cwd, *sys.path)]
        # The real folders stay at the end, for what git does not hold. The layout may have changed since.
        sys.path[:] = dict.fromkeys([*copies, os.path.join(code.root, "src"), code.root, cwd, *sys.path])
        for name, file in _loaded_files():
            if code.in_copy(file):
                raise ReplayUsageError(f"{name} is imported as Python starts, so its old code cannot be run")
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        finders = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is None and path:
            spec = PathFinder.find_spec(name, list(map(self._code.in_checkout, path)))
        origin = spec.origin if spec and spec.has_location else None
        if not origin or not (copy := self._code.in_copy(origin)):
            return spec
        if os.path.isfile(copy):
            return spec_from_file_location(name, copy)
        file = os.path.relpath(copy, self._code.root)
        if self._code.was_added(copy):
            raise ModuleNotFoundError(f"{self._code.revision} has no {file}", name=name)
        self._borrowed.add(file)
        return spec

    def check(self) -> set[str]:
        """Raise unless the old code really ran. Returns the files used that git does not hold."""
        files = dict(_loaded_files())
        for name, file in files.items():
            if "." not in name and self._is_installed_copy(name, file):
                raise ReplayUsageError(
                    f"{name} is imported from {os.path.dirname(file)}, not from the repository, so both "
                    "sides would run the same code. Install the project with `pip install -e .`."
                )
        if not any(file.startswith(self._code.root) for file in files.values()):
            raise ReplayUsageError(
                f"the replay ran no code from the repository {self._code.checkout}, so nothing was compared"
            )
        return self._borrowed

    def _is_installed_copy(self, name: str, file: str) -> bool:
        code = self._code
        if file.startswith(code.root) or code.in_copy(file) or name.startswith("lzreplay"):
            return False
        folders = {code.root, code.in_copy(os.getcwd()) or code.root}
        homes = [os.path.join(folder, inner, name) for folder in folders for inner in ("", "src")]
        held = any(
            os.path.isfile(home + ending) for home in homes for ending in (".py", f"{os.sep}__init__.py")
        )
        return held and name not in sys.stdlib_module_names


def _loaded_files() -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and isinstance(file := vars(module).get("__file__"), str):
            yield name, file
