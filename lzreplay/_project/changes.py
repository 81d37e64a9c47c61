"""Name each difference from the base revision's config, since a branch can weaken its own gate there."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from lzreplay._base.notes import Topic
from lzreplay._base.revisions import default_branch
from lzreplay._base.text import redact
from lzreplay._project.config import Project, config_in
from lzreplay._project.results import Result
from lzreplay._project.variables import expand
from lzreplay.errors import ReplayUsageError

CONFIG_CHANGES = Topic("config_changes", "The config differs from the base revision's")


def note_changes(project: Project, results: Sequence[Result], against: str | None) -> None:
    """Each result lists its check's changes, and the first also the checks that are gone.

    A branch can change `against` too. So unless a flag gives it, the default branch's config has the say.
    """
    config_at = cache(lambda revision: config_in(project, revision))
    trunk = config_at(against or default_branch(project.root))
    for result in results:
        with suppress(ReplayUsageError):
            base = trunk
            for config in (project, trunk) if not against else ():
                if config and (name := project.name_in(config, result.name)):
                    with suppress(ReplayUsageError):
                        base = config_at(expand(str(config.written(name).get("against", "")))) or base
            if not base:
                continue
            changes = list(_changes(base, project, result.name))
            if result is results[0]:
                kept = {project.name_in(base, name) for name in project.tables}
                changes += [f"the check {name} is dropped" for name in base.tables if name not in kept]
            for report in result.reports:
                report.note(CONFIG_CHANGES, changes)
                if changes and report.body is not None:
                    report.body = [*report.body, f"{CONFIG_CHANGES.heading}: {', '.join(changes)}"]


def _changes(base: Project, project: Project, name: str) -> Iterator[str]:
    if not (old_name := project.name_in(base, name)):
        return
    before, after = base.written(old_name), project.written(name)
    options = base.kind(old_name).options() | project.kind(name).options()
    for key in (key for key in before | after if before.get(key) != after.get(key)):
        if key in options and options[key].kind == "connection":
            yield f"{key} has changed"
        else:
            yield f"{key} is {_shown(after.get(key))} (was {_shown(before.get(key))})"


def _shown(value: object) -> str:
    return "not set" if value is None else redact(json.dumps(value, ensure_ascii=False, default=str))
