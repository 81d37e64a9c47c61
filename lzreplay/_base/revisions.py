"""Ask git about a checkout, and copy the files of a revision. The repository is only read."""

import os
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from lzreplay.errors import ReplayUsageError

# git sets these for a hook. They are relative to where the hook began, and would overrule the folder.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX")
# Each would write to the repository, or run something that might.
_READ_ONLY = ("core.splitIndex=false", "core.fsmonitor=false", f"core.hooksPath={os.devnull}")
_WHOLE_TREE = ("core.sparseCheckout=false", "index.sparse=false", "submodule.recurse=false")
_SYMLINK_MODE, _SUBMODULE_MODE = "120000", "160000"
_USUAL_BRANCHES = ("main", "master", "trunk", "develop")


class GitRefused(ReplayUsageError):
    """git ran, and failed."""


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
    """Copy `revision` of the repository that holds the folder `inside` to a temporary folder.

    The copy has the submodules that are checked out, and lacks what a sparse checkout leaves out.
    It has the checkout's own path under a new folder. Links lead to whatever lies around the checkout,
    and to what belongs to no revision within it, such as the files that git ignores.
    """
    checkout = Path(git(inside, f"{inside} is not in a git repository", "rev-parse", "--show-toplevel"))
    unknown = f"git has no revision {revision!r} here (a shallow clone must fetch it first)"
    commit = _commit_of(_local_or_remote(revision, checkout), checkout, unknown)
    with tempfile.TemporaryDirectory(prefix="lzreplay-") as scratch:
        checkout, top = checkout.resolve(), Path(scratch).resolve()
        copy = RevisionCopy(commit, checkout, top.joinpath("tree", *checkout.parts[1:]))
        index = top / "index"
        if links := _copy_tree(copy, index, f"cannot copy revision {revision!r}"):
            _redirect_links(copy, links)
        _link_unversioned(copy, top)
        yield copy


def merge_base(revision: str, inside: Path) -> str:
    """The last commit that `revision` and HEAD share, in the repository that holds the folder `inside`."""
    failure = (
        f"git finds no commit that {revision!r} and HEAD share. "
        "A shallow clone must fetch both histories first, as with `fetch-depth: 0`"
    )
    return git(inside, failure, "merge-base", "--end-of-options", _local_or_remote(revision, inside), "HEAD")


def _commit_of(revision: str, inside: Path, failure: str = "") -> str:
    return git(inside, failure, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def _local_or_remote(revision: str, inside: Path) -> str:
    """The revision, or else a remote's branch of that name, which is picked as `git checkout` picks it."""
    with suppress(GitRefused):
        return _commit_of(revision, inside)
    commits = {}
    with suppress(GitRefused):
        for remote in git(inside, "", "remote").split():
            with suppress(GitRefused):
                commits[remote] = _commit_of(f"refs/remotes/{remote}/{revision}", inside)
    if len(commits) < 2:
        return next(iter(commits.values()), revision)
    if (preferred := git(inside, "", "config", "--default=", "checkout.defaultRemote")) in commits:
        return commits[preferred]
    names = " or ".join(f"{remote}/{revision}" for remote in commits)
    raise GitRefused(f"there is no branch {revision!r} here, and several remotes have one. Name {names}.")


def default_branch(root: Path) -> str | None:
    """The branch that changes are merged into, as git knows it without asking the remote."""

    def ask(*question: str) -> list[str]:
        with suppress(ReplayUsageError):
            return git(root, "", *question).split()
        return []

    remotes = sorted(ask("remote"), key=lambda name: name != "origin")
    for remote in remotes:
        for head in ask("symbolic-ref", "--short", f"refs/remotes/{remote}/HEAD"):
            return head
    branches = ask("for-each-ref", "--format=%(refname:lstrip=2)", "refs/remotes", "refs/heads")
    names = [*_USUAL_BRANCHES, *ask("config", "init.defaultBranch"), *ask("symbolic-ref", "--short", "HEAD")]
    for prefix in [*(f"{remote}/" for remote in remotes), ""]:
        for name in names:
            if prefix + name in branches:
                return prefix + name
    return next(iter(ask("symbolic-ref", "--short", "HEAD")), None)


def checkout_of(path: Path) -> Path | None:
    """The innermost checkout that holds a file or a folder."""
    path = path.resolve()
    return next((folder for folder in (path, *path.parents) if os.path.exists(folder / ".git")), None)


def share_history(checkout: Path, other: Path) -> bool:
    """Whether the two are worktrees or clones of one repository."""
    for one, another in [(checkout, other), (other, checkout)]:
        try:
            # In a shallow clone this is the oldest commit that was fetched.
            first = git(one, "", "rev-list", "--first-parent", "--max-parents=0", "HEAD", "--")
            git(another, "", "cat-file", "-e", first, environment={"GIT_NO_LAZY_FETCH": "1"})
        except GitRefused:
            continue
        return True
    return False


def files_of(checkout: Path, *, untracked: bool) -> list[Path]:
    """The files that git tracks, in submodules too. With `untracked`, also those that it would add."""
    failure = f"cannot list the files of {checkout}"
    others = _listing(checkout, failure, "--others", "--exclude-standard") if untracked else []
    # A folder among them is a repository of its own.
    files = [checkout / name for name in others if not name.endswith("/")]
    for mode, _, name in _entries(checkout, failure):
        files.append(checkout / name)
        if mode == _SUBMODULE_MODE and (checkout / name / ".git").exists():
            files += files_of(checkout / name, untracked=untracked)
    return files


def ignored_files(path: str) -> list[str]:
    """The files at or under a path, or that match a glob, which `git add` would pass over."""
    with suppress(ReplayUsageError):  # It may lie in no repository.
        return _listing(Path.cwd(), "", "--others", "--ignored", "--exclude-standard", "--", path)
    return []


def _copy_tree(copy: RevisionCopy, index: Path, failure: str) -> list[Path]:
    """Write the revision's files and submodules into the copy. Returns the symbolic links among them."""
    checkout, root = copy.checkout, copy.root
    root.mkdir(parents=True, exist_ok=True)
    skipped = (line[2:] for line in _listing(checkout, failure, "-t") if line.startswith("S "))
    left_out = {name for name in skipped if not os.path.lexists(checkout / name)}
    # A private index, rather than `git archive`, which leaves out files marked export-ignore.
    index.unlink(missing_ok=True)
    git(checkout, failure, "read-tree", copy.commit, index=index)
    entries = [entry for entry in _entries(checkout, failure, index) if entry[2] not in left_out]
    names = "".join(f"{name}\0" for _, _, name in entries)
    git(checkout, failure, "checkout-index", "-z", "--stdin", f"--prefix={root}/", index=index, text=names)
    links = [root / name for mode, _, name in entries if mode == _SYMLINK_MODE]
    for mode, commit, name in entries:
        if mode == _SUBMODULE_MODE and (checkout / name / ".git").exists():
            lacking = f"cannot copy the submodule {name} at {commit} (a shallow one must fetch it first)"
            links += _copy_tree(RevisionCopy(commit, checkout / name, root / name), index, lacking)
    return links


def _link_unversioned(copy: RevisionCopy, scratch: Path) -> None:
    """Make a path such as `build/rates` or `../data` lead where it does from the checkout.

    A folder that holds only untracked files is made empty, since a log may be written there.
    """
    files = {*files_of(copy.checkout, untracked=True), copy.checkout, scratch}
    tracked = _folders(files_of(copy.checkout, untracked=False))
    within = {one for one in _folders(files) if one.is_relative_to(copy.checkout) and not one.is_symlink()}
    top = copy.root.parents[len(copy.checkout.parents) - 1]
    for real in sorted([*copy.checkout.parents, *within]):
        mirror = top / real.relative_to(real.anchor)
        # A folder may be closed to listing, and a system may refuse links.
        with suppress(OSError):
            others = [one.name for one in real.iterdir() if one not in files and one not in within]
            names = {name for name in others if not _is_compiled_from(mirror, name)}
            # The revision may have a link here, which must not lead us to write elsewhere.
            if (names or real not in tracked) and mirror.resolve() == mirror:
                mirror.mkdir(parents=True, exist_ok=True)
                for name in names.difference(os.listdir(mirror)):
                    (mirror / name).symlink_to(real / name)


def _is_compiled_from(folder: Path, name: str) -> bool:
    """Whether Python would run this in place of a source in the folder, though it was built from today's."""
    is_extension = name.endswith(tuple(EXTENSION_SUFFIXES))
    return name == "__pycache__" or (is_extension and (folder / f"{name.partition('.')[0]}.py").exists())


def _folders(files: Collection[Path]) -> set[Path]:
    return {above for folder in {file.parent for file in files} for above in (folder, *folder.parents)}


def _redirect_links(copy: RevisionCopy, links: Collection[Path]) -> None:
    """Make each link lead to the revision's file, or to the real one if git does not hold that."""
    files = files_of(copy.checkout, untracked=False)
    tracked = {*files, *_folders(files)}
    for link in filter(Path.is_symlink, links):
        folder = copy.checkout / link.parent.relative_to(copy.root)
        target = Path(os.path.normpath(folder / link.readlink()))
        if not target.is_relative_to(copy.checkout):
            target = Path(os.path.realpath(target))
        if target.is_relative_to(copy.checkout):
            versioned = copy.root / target.relative_to(copy.checkout)
            if target in tracked or versioned.exists() or versioned in links:
                target = versioned
        if Path(os.path.normpath(link.parent / link.readlink())) != target:
            link.unlink()
            link.symlink_to(target)


def _entries(checkout: Path, failure: str, index: Path | None = None) -> list[tuple[str, str, str]]:
    """The mode, object and name of each entry of an index."""
    lines = (line.partition("\t") for line in _listing(checkout, failure, "--stage", index=index))
    return [(facts.split()[0], facts.split()[1], name) for facts, _, name in lines]


def _listing(checkout: Path, failure: str, *options: str, index: Path | None = None) -> list[str]:
    return git(checkout, failure, "ls-files", "-z", *options, index=index).split("\0")[:-1]


def git(
    folder: Path,
    failure: str,
    *arguments: str,
    index: Path | None = None,
    text: str = "",
    environment: dict[str, str] | None = None,
) -> str:
    """Run git, and return what it printed. If it fails, the error begins with `failure`.

    `index` takes the place of the repository's own, and `text` is the standard input.
    """
    variables = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    variables |= environment or {}
    settings: tuple[str, ...] = _READ_ONLY
    if index:
        variables["GIT_INDEX_FILE"] = str(index)
        settings += _WHOLE_TREE
    command = ["git", "-C", str(folder), *(word for one in settings for word in ("-c", one)), *arguments]
    try:
        done = subprocess.run(command, env=variables, input=os.fsencode(text), capture_output=True)
    except FileNotFoundError as error:
        raise ReplayUsageError("git is needed here, and is not on the PATH") from error
    if done.returncode:
        raise GitRefused(": ".join(filter(None, [failure, os.fsdecode(done.stderr).strip()])))
    return os.fsdecode(done.stdout).rstrip("\n")
