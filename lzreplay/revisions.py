"""Copy the files of a git revision, leaving the user's checkout, index and stash alone."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lzreplay.errors import ReplayUsageError


@dataclass(frozen=True)
class RevisionCopy:
    """`root` holds what `checkout` held at `commit`."""

    commit: str
    checkout: Path
    root: Path

    def counterpart(self, path: Path) -> Path:
        """Where a path of the checkout is in the copy."""
        return self.root / path.resolve().relative_to(self.checkout)


@contextmanager
def copy_revision(revision: str, inside: Path) -> Iterator[RevisionCopy]:
    """Copy `revision` of the repository that holds the folder `inside` to a temporary folder."""
    checkout = Path(_git(inside, f"{inside} is not in a git repository", "rev-parse", "--show-toplevel"))
    unknown = f"git has no revision {revision!r} here (a shallow clone must fetch it first)"
    commit = _git(checkout, unknown, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    with tempfile.TemporaryDirectory(prefix="lzreplay-") as scratch:
        root = Path(scratch).resolve() / "tree"
        root.mkdir()
        # A private index, rather than `git archive`, which leaves out files marked export-ignore.
        index = {"GIT_INDEX_FILE": os.path.join(scratch, "index")}
        failed = f"cannot copy revision {revision!r}"
        _git(checkout, failed, "read-tree", "--no-sparse-checkout", commit, **index)
        _git(checkout, failed, "checkout-index", "--all", f"--prefix={root}/", **index)
        yield RevisionCopy(commit, checkout.resolve(), root)


def _git(folder: Path, failure: str, *arguments: str, **environment: str) -> str:
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments], env=os.environ | environment, capture_output=True
        )
    except FileNotFoundError as error:
        raise ReplayUsageError("git is needed here, and is not on the PATH") from error
    if done.returncode:
        raise ReplayUsageError(f"{failure}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).rstrip("\n")
