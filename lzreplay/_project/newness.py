"""Tell a subject that is new in a branch from one that the branch has moved or renamed.

A new one has nothing to be compared with, and must be mergeable. A moved one must not pass as new.
"""

import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from lzreplay._base.loading import NotDefined, load_object
from lzreplay._base.revisions import RevisionCopy, copy_revision, git, merge_base
from lzreplay._base.user_code import is_project_path, user_modules
from lzreplay._check.check import Check
from lzreplay._check.code import code_of
from lzreplay._project import discovery
from lzreplay._project.config import OWN_FILE, SHARED_FILE, Project, projects_in
from lzreplay._workers import Worker
from lzreplay.errors import ReplayProofError, ReplayUsageError

_CONFIGS = (OWN_FILE, SHARED_FILE)


def is_new(project: Project, check: Check) -> bool:
    """Whether the base revision lacks the subject. Raises if it may have it under another name.

    Call this within `project.entered()`.
    """
    if not check.against or check.old_subject:
        return False
    try:
        commit = merge_base(check.against, project.root)
    except ReplayProofError:
        # The comparison reports it.
        return False
    with copy_revision(commit, project.root) as copy:
        if check.name in _checks_in(copy.counterpart(project.root)):
            return False
        try:
            with code_of(check) as subject:
                parts = _parts_of(subject, check.subject)
        except ReplayProofError:
            return False
        names = git(copy.checkout, "cannot list changes", "diff", "--name-only", "--no-renames", "-z", commit)
        changed = [file for name in names.split("\0") if (file := copy.root / name).is_file()]
        with Worker(inherit=False) as worker:
            candidates = worker.call(
                _candidates, copy, project, check.subject, check.setup, changed, {*parts}
            )
        if candidates is None:
            return False
        gone = [
            one for file in changed if file.name in _CONFIGS for one in _no_longer_checked(file.parent, copy)
        ]
    accounted_for = {table.get("old_subject") for table in project.tables.values()}
    gone += [one for one in candidates if one not in accounted_for and _has_moved(one, parts.values())]
    if gone:
        raise ReplayUsageError(
            f"{check.subject} does not count as new, because this branch also moves or drops {gone[0]}. "
            f'If they are one subject, add old_subject = "{gone[0]}" to the check. '
            "If not, merge one change before the other."
        )
    return True


def _parts_of(subject: Any, reference: str) -> dict[str, object]:
    """By name, the subject itself or, for a module or package, the classes that it defines."""
    if not isinstance(subject, ModuleType):
        return {reference.rpartition(":")[2]: subject, getattr(subject, "__name__", ""): subject}
    within = [module for name, module in user_modules().items() if f"{name}.".startswith(f"{reference}.")]
    return {name: one for module in within for name, one in _defined_in(module) if isinstance(one, type)}


def _defined_in(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name, value in list(vars(module).items()):
        if issubclass(type(value), type | type(_defined_in)) and value.__module__ == module.__name__:
            yield name, value


def _checks_in(folder: Path) -> Mapping[str, Mapping[str, Any]]:
    return {name: table for project in projects_in(folder) for name, table in project.tables.items()}


def _no_longer_checked(folder: Path, copy: RevisionCopy) -> list[str]:
    """The subjects of the revision's config in `folder` that the working tree's does not name."""
    today = _checks_in(copy.checkout / folder.relative_to(copy.root)).values()
    named = [table.get(key) for table in today for key in ("subject", "old_subject")]
    subjects = (table.get("subject") for table in _checks_in(folder).values())
    return [subject for subject in subjects if subject and subject not in named]


def _has_moved(reference: str, parts: Collection[object]) -> bool:
    """Whether the working tree lacks it, or has only an import of the new subject in its place."""
    try:
        today = load_object(reference if ":" in reference else f"{reference}:__name__")
    except ReplayProofError as error:
        return isinstance(error, NotDefined)
    return any(today is part for part in parts)


def _candidates(
    copy: RevisionCopy,
    project: Project,
    subject: str,
    setup: str | None,
    changed: Sequence[Path],
    names: set[str],
) -> list[str] | None:
    """In a worker: what could be a subject in the revision's changed files, or None if it has `subject`."""
    base = Project(copy.counterpart(project.root) / project.file.name, {}, {})
    sys.path[:] = [*base.import_path, *(_in_copy(entry, copy) for entry in sys.path)]
    with suppress(OSError):
        os.chdir(base.root)
    with suppress(Exception):
        if setup:
            load_object(setup)()
    if _is_defined(subject, copy):
        return None
    own = [file for file in changed if file.suffix == ".py" and file.is_relative_to(base.root)]
    own = [file for file in own if discovery.is_project_code(file.relative_to(base.root), base.root)]
    texts = {file: file.read_bytes().decode(errors="replace") for file in own}
    homes = {discovery.module_name(file, base.import_path): file for file in own}
    worthy = discovery.worth_importing(texts, [*discovery.hints(), "def apply", *filter(None, names)])
    loaded, _ = discovery.import_sealed(name for name, file in homes.items() if file in worthy)
    modules = [module for module in loaded if module.__name__ in homes]
    return [found.subject for found in discovery.found_in(modules)] + [
        f"{module.__name__}:{name}"
        for module in modules
        for name, value in _defined_in(module)
        if name in names or hasattr(value, "apply")
    ]


def _in_copy(entry: str, copy: RevisionCopy) -> str:
    is_versioned = is_project_path(entry) and Path(entry).resolve().is_relative_to(copy.checkout)
    return str(copy.counterpart(Path(entry))) if is_versioned else entry


def _is_defined(subject: str, copy: RevisionCopy) -> bool:
    """A module that cannot be imported counts as defined: it is there, and is broken."""
    name = subject.partition(":")[0]
    try:
        load_object(subject if ":" in subject else f"{name}:__name__")
    except ReplayProofError as error:
        return not isinstance(error, NotDefined)
    # An editable install leads to the working tree for a package that the revision lacks.
    file = getattr(sys.modules[name], "__file__", None) or next(iter(sys.modules[name].__path__))
    return _in_copy(file, copy) == file
