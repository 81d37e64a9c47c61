"""Write the config for a project's subjects, and leave the rest of its file as it is."""

import itertools
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from lzreplay._base.atomic import atomic_write
from lzreplay._base.revisions import checkout_of, default_branch
from lzreplay._project.config import OWN_FILE, SHARED_FILE, Project, find_project, parse_project, read_text
from lzreplay._project.discovery import Discovery, discover
from lzreplay._project.pitfalls import TO_SAMPLE
from lzreplay._sources.source import Found
from lzreplay._workers import Worker
from lzreplay.errors import ReplayUsageError

FOLDER = "replay"


@dataclass(frozen=True)
class Initialised:
    """`added` has the tables that were written to `file`, and `kept` the names that it had already.

    `unchecked` has the classes that no check covers although one lies near, by the subject that would.
    """

    file: Path
    added: Mapping[str, Mapping[str, Any]]
    kept: Sequence[str]
    against: str | None
    passed_over: Mapping[str, str]
    next_steps: Sequence[tuple[str, str]]
    unchecked: Mapping[str, Sequence[str]]


def init_project(start: str | os.PathLike[str] = ".") -> Initialised:
    """Give each application and set of workflows a check, unless it has one."""
    here = Path(start).resolve()
    file = _config_file(here)
    text = read_text(file) if file.exists() else ""
    earlier = parse_project(file, text) if text else None
    project = earlier or Project(file, {}, {})
    with Worker(inherit=False) as worker:
        discovery = worker.call(_discover_in, project)
    added = {name: table | _setup(project) for name, table in _new_tables(discovery.found, project)}
    if not added and not project.tables:
        raise ReplayUsageError(_nothing_found(project, discovery))
    against = None if "against" in project.defaults or not added else default_branch(project.root)
    defaults = {"against": against} if against else {}
    if earlier:
        # A new default would change the checks that are there.
        added, defaults = {name: table | defaults for name, table in added.items()}, {}
    if added:
        _append(project, text, defaults, added)
    steps = _next_steps(project.root, here, added)
    # A second check would not do, since captured logs of both kinds go to one folder.
    near = [
        one for one in discovery.found if all(one.subject != table["subject"] for table in added.values())
    ]
    unchecked = {one.subject: left for one in near if (left := sorted({*one.members} - discovery.covered))}
    return Initialised(file, added, list(project.tables), against, discovery.passed_over, steps, unchecked)


def _config_file(here: Path) -> Path:
    """The nearest config or `pyproject.toml` within the checkout, or else a new file at its top."""
    top, project = checkout_of(here), find_project(here)
    for folder in (here, *here.parents):
        if project and folder == project.root:
            return project.file
        if (folder / SHARED_FILE).exists():
            return folder / SHARED_FILE
        if folder == top:
            break
    return (top or here) / OWN_FILE


def _discover_in(project: Project) -> Discovery:
    with project.entered():
        subjects = [str(table["subject"]) for table in project.tables.values() if "subject" in table]
        return discover(
            project.import_path, subjects, project.defaults.get("setup") or _setup(project).get("setup")
        )


def _setup(project: Project) -> dict[str, str]:
    """A module that imports Django's models loads only after this."""
    is_needed = os.environ.get("DJANGO_SETTINGS_MODULE") and "setup" not in project.defaults
    return {"setup": "django:setup"} if is_needed else {}


def _new_tables(subjects: Sequence[Found], project: Project) -> Iterator[tuple[str, dict[str, Any]]]:
    configured = {name: str(table.get("subject", "")) for name, table in project.tables.items()}
    # Such a check may name a subject that was found in another way, as by a package that imports it.
    others = {
        name: one for name, one in configured.items() if all(one != found.subject for found in subjects)
    }
    taken = set(configured)
    for found in subjects:
        is_covered = any(_outline(one) == _outline(found.subject) for one in others.values())
        if found.subject in configured.values() or is_covered or others.get(found.name):
            continue
        numbered = (f"{found.name}_{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([found.name], numbered) if name not in taken)
        taken.add(name)
        source = PurePosixPath(FOLDER, f"{found.source_name or found.name}{found.source_suffix}").as_posix()
        fingerprint = f"{FOLDER}/{name}.lzfp"
        yield name, {"subject": found.subject, "source": source, "fingerprint": fingerprint, **found.options}


def _outline(subject: str) -> tuple[str, str]:
    """A subject's top-level package, and its own name."""
    module, _, name = subject.partition(":")
    return module.partition(".")[0], name


def _append(project: Project, text: str, defaults: dict[str, Any], added: Mapping[str, Any]) -> None:
    tables = _toml(project.file, defaults, added)
    line_end = "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"
    gap = "" if not text or text.endswith(line_end * 2) else "\n" if text.endswith("\n") else "\n\n"
    text += (gap + tables).replace("\n", line_end)
    try:
        parse_project(project.file, text)
    except ReplayUsageError as error:
        raise ReplayUsageError(f"{error}\nNothing was written. Add this by hand:\n\n{tables}") from None
    with atomic_write(project.file, overwrite=True) as file:
        file.write(text.encode())


def _toml(file: Path, defaults: Mapping[str, Any], checks: Mapping[str, Mapping[str, Any]]) -> str:
    def block(header: list[str], table: Mapping[str, Any]) -> str:
        # JSON's texts, numbers, truth values and lists are TOML's too.
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in table.items()]
        keys = [key if re.fullmatch("[A-Za-z0-9_-]+", key) else f'"{key}"' for key in header]
        return "".join([f"[{'.'.join(keys)}]\n", *lines] if header else lines)

    prefix = ["tool", "lzreplay"] if file.name == SHARED_FILE else []
    blocks = [block(prefix, defaults)] if defaults else []
    return "\n".join(blocks + [block([*prefix, "checks", name], table) for name, table in checks.items()])


def _next_steps(root: Path, here: Path, added: Mapping[str, Any]) -> list[tuple[str, str]]:
    steps = []
    if added:
        tests = [] if here == root else [os.path.relpath(root, here)]
        capture = ["pytest", *tests, "--lzreplay-capture", os.path.relpath(root / FOLDER, here)]
        steps += [(TO_SAMPLE, f"lzreplay sample {name} --from STORE") for name in added]
        steps.append(("Or, to save the logs that your tests make", shlex.join(capture)))
        steps += [("To fingerprint them", f"lzreplay record {name}") for name in added]
    return [*steps, ("To check a change, here and in CI", "lzreplay check")]


def _nothing_found(project: Project, discovery: Discovery) -> str:
    example = {"subject": "shop.stock:Stock", "source": "events.jsonl", "fingerprint": "stock.lzfp"}
    if "against" not in project.defaults:
        example["against"] = default_branch(project.root) or "main"
    return "\n".join(
        [
            f"no application or workflow was found in {project.root}, so nothing was written.",
            *(f"  {place}: {why}" for place, why in discovery.passed_over.items()),
            f"For another kind of subject, add a check like this one to {project.file.name}:\n",
            _toml(project.file, {}, {"stock": example}),
            "# Or, for a simulation:",
            _toml(project.file, {}, {"race": {"scenario": "shop.scenarios:race"}}).rstrip(),
        ]
    )
