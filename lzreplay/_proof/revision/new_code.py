"""Make the working tree's side of a comparison the checkout that the command runs in.

An editable install leads to the checkout that it was made in. In a second worktree or clone, both
sides would then run code that has nothing to do with the change.
"""

import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from lzreplay._base.loading import put_first_on_path
from lzreplay._base.patches import add_finder, found_by_others
from lzreplay._base.revisions import checkout_of, share_history
from lzreplay._base.user_code import is_project_path


class Twins:
    """Recognises the files of other worktrees and clones of one checkout's repository."""

    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        self._is_twin: dict[Path, bool] = {}

    def counterpart(self, path: str) -> Path | None:
        """Where a path of another such checkout is in this one."""
        real = Path(path).resolve()
        other = checkout_of(real) if is_project_path(str(real)) else None
        # The path may lie in a submodule of the other checkout.
        while other and other != self._checkout:
            if other not in self._is_twin:
                self._is_twin[other] = share_history(self._checkout, other)
            if self._is_twin[other]:
                return self._checkout / real.relative_to(other)
            other = checkout_of(other.parent) if other.parent != other else None
        return None


@contextmanager
def importing_from_this_checkout() -> Iterator[list[str]]:
    """Yield the folders that have been put on `sys.path` in place of another checkout's.

    Workers take the path from this process, and so get the same code.
    """
    if not (checkout := checkout_of(Path.cwd())):
        yield []
        return
    path, finder = list(sys.path), _Redirection(Twins(checkout))
    with ExitStack() as patches:
        patches.callback(sys.path.__setitem__, slice(None), path)
        sys.path[:] = map(finder.redirected, path)
        add_finder(patches, finder)
        yield finder.folders


def with_path(folders: Sequence[str], command: str) -> str:
    """Make a shell command import from `folders` first, as the comparison did."""
    if not folders:
        return command
    path = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
    return f"PYTHONPATH={shlex.quote(path)} {command}"


class _Redirection:
    """A finder, for the editable installs that work through a finder of their own and not the path."""

    def __init__(self, twins: Twins) -> None:
        self._twins = twins
        self.folders: list[str] = []

    def redirected(self, folder: str) -> str:
        if not (ours := self._twins.counterpart(folder)) or not ours.exists():
            return folder
        if str(ours) not in self.folders:
            self.folders.append(str(ours))
        return str(ours)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = found_by_others(self, name, path, target)
        if not spec or not spec.has_location or not spec.origin or not is_project_path(spec.origin):
            return spec
        # A strict editable install is a folder of links to the sources, which only its own checkout has.
        files = Path(spec.origin), Path(spec.origin).resolve()
        modules = [file.parent if spec.submodule_search_locations else file for file in files]
        if not self._twins.counterpart(str(modules[0].parent)):
            return spec
        for module in modules:
            home = self._twins.counterpart(str(module.parent))
            if home and (ours := PathFinder.find_spec(name, [str(home)])):
                put_first_on_path(self.redirected(str(module.parents[name.count(".")])))
                return ours
        raise ModuleNotFoundError(f"this checkout has no {name}, though another has: {module}", name=name)
