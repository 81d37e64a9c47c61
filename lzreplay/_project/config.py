"""Find and read the config, and make a `Check` of each name in it."""

import difflib
import os
import re
import shlex
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from lzreplay._base.loading import src_folders, take_off_path
from lzreplay._base.options import Option
from lzreplay._base.revisions import default_branch, git, merge_base
from lzreplay._base.surroundings import working_in
from lzreplay._check.check import Check
from lzreplay._check.registry import broken_adapters
from lzreplay._project.kinds import KINDS, REPLAY, RUN, Kind, as_options, is_used
from lzreplay._project.values import expanded, read_value, takes_variable
from lzreplay._project.variables import expand
from lzreplay.errors import ReplayUsageError

OWN_FILE, SHARED_FILE = "lzreplay.toml", "pyproject.toml"
ACTIONS = ("verify", "compare", "prove")
NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True)
class Project:
    """A config file, with the `defaults` for every check and each check's own table.

    A table is read only when its check is asked for, so a fault in it harms no other check.
    """

    file: Path
    defaults: Mapping[str, Any]
    tables: Mapping[str, Mapping[str, Any]]

    @property
    def root(self) -> Path:
        return self.file.parent

    @property
    def import_path(self) -> list[str]:
        """The folders that the project's modules are imported from."""
        return [str(self.root), *src_folders(self.root)]

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Work from the root, where a check's paths begin and its modules are found. Run checks in here."""
        with working_in(str(self.root)), ExitStack() as stack:
            for folder in reversed(self.import_path):
                sys.path.insert(0, folder)
                stack.callback(take_off_path, folder)
            yield

    def as_run_from(self, folder: Path, command: str) -> str:
        """Make a suggested command of another program, such as pytest, run as the checks do."""
        if command.startswith("lzreplay "):
            return command
        if len(self.import_path) > 1 and not command.startswith("PYTHONPATH="):
            path = os.pathsep.join(filter(None, ["src", os.environ.get("PYTHONPATH")]))
            command = f"PYTHONPATH={shlex.quote(path)} {command}"
        way = shlex.quote(os.path.relpath(self.root, folder))
        return command if folder == self.root else f"(cd {way} && {command})"

    def table(self, name: str) -> Mapping[str, Any]:
        if name not in self.tables:
            names = f"It has: {', '.join(self.tables)}" if self.tables else "It has none."
            advice = _did_you_mean(name, self.tables) or f" {names}"
            raise ReplayUsageError(f"{_shown(self.file)} has no check named {name!r}.{advice}")
        return self.tables[name]

    def kind(self, name: str) -> Kind:
        table = self.table(name)
        with self._blaming(name):
            _refuse_unknown(table, {key for kind in KINDS for key in (*kind.arguments, *kind.options())})
            kinds = [kind for kind in KINDS if table.keys() & kind.needs]
            if len(kinds) != 1:
                raise ReplayUsageError(
                    "a check has either subject and source, or engine and corpus, or scenario"
                )
            (kind,) = kinds
            for key in sorted(table.keys() - {*kind.arguments, *kind.options()}):
                raise ReplayUsageError(f"{key} does not apply to {kind.noun}")
            for key in sorted({*kind.needs} - table.keys()):
                raise ReplayUsageError(f"{key} is missing")
        return kind

    def check(self, name: str, /, *commands: str, **flags: Any) -> Check:
        """The named check with `flags` laid over it, to be run within `entered()`.

        A variable need not be set if a flag replaces its key, or if `commands` have no use for that key.
        For a corpus or a simulation, `options` has the keys that are theirs alone, `timeout` and `jobs`.
        """
        kind, options, written = self.kind(name), self.kind(name).options(), self.written(name)
        flags = {key: value for key, value in flags.items() if value is not None}
        keywords: dict[str, Any] = {}
        for key, value in written.items():
            is_needed = key not in flags and any(is_used(key, command) for command in commands or [None])
            with ExitStack() as stack:
                if not is_needed and takes_variable(value):
                    stack.enter_context(suppress(ReplayUsageError))
                stack.enter_context(self._blaming(name, key))
                keywords[kind.arguments.get(key, key)] = read_value(
                    options.get(key) or Option(key, ""), value
                )
        keywords.pop("run", None)
        if "against" in keywords and "against" not in flags:
            keywords["against"] = _base_of(self, name) or keywords["against"]
        if kind is not REPLAY:
            keywords, flags = as_options(keywords, options), as_options(flags, options)
        templates = {key: str(value) for key, value in written.items() if takes_variable(value)}
        shared = frozenset(written.keys() - self.tables[name].keys() - flags.keys())
        with self._blaming(name):
            named = Check(name=name, shared=shared, templates=templates)
            named = replace(named, in_revision=partial(self._in_revision, name))
            configured = named.with_keywords(**_without_rivals(keywords, flags))
        return replace(configured, configured=configured).with_keywords(**flags)

    def actions(self, name: str, /, **flags: Any) -> list[str]:
        """What `lzreplay check` does with this check: those of its `run`, or each that has what it needs."""
        if (kind := self.kind(name)) is not REPLAY:
            return [kind.command.split()[0]]
        given = {**self.written(name), **{key: value for key, value in flags.items() if value is not None}}
        lacks = {action: key for action, key in _NEEDS.items() if key not in given}
        is_own = "run" in self.tables[name] and flags.get("run") is None
        with self._blaming(name, "run"):
            asked = list(dict.fromkeys(read_value(RUN, given.get("run", [*ACTIONS]))))
            for action in asked:
                if action not in ACTIONS:
                    advice = _did_you_mean(action, ACTIONS) or f" It takes {', '.join(ACTIONS)}."
                    raise ReplayUsageError(f"there is no action {action!r}.{advice}")
                if action in lacks and (is_own or lacks.keys() >= {*asked}):
                    raise ReplayUsageError(f"{action} needs `{lacks[action]}`, which this check lacks")
            if not asked:
                raise ReplayUsageError("it is empty, so nothing would be checked")
        return [action for action in asked if action not in lacks]

    def _in_revision(self, name: str, in_copy: Callable[[str], str | None]) -> Check | None:
        """The check as a revision's config has it: under its name, or under one that has gone since."""
        folder = in_copy(str(self.root))
        # The change may be the one that mends the config.
        with suppress(ReplayUsageError):
            for base in projects_in(Path(folder)) if folder else ():
                if (one := self.name_in(base, name)) and base.kind(one) is REPLAY:
                    return base._for_comparing(one)
        return None

    def name_in(self, base: "Project", name: str) -> str | None:
        """What an earlier config calls a check: the same, or a name that has gone since."""
        subjects = [one for key, one in self.tables[name].items() if key in ("subject", "old_subject")]
        gone = (one for one in base.tables if one not in self.tables)
        renamed = (one for one in gone if base.tables[one].get("subject") in subjects)
        return name if name in base.tables else next(renamed, None)

    def _for_comparing(self, name: str) -> Check:
        """The check as a comparison needs it: its code, its source, and each key with no variable."""
        options, keywords = REPLAY.options(), {}
        for key, value in self.written(name).items():
            option = options.get(key) or Option(key, "")
            if key == "subject" or option.kind == "code" or option.observes:
                keywords[key] = expanded(value)
            elif key == "source" or (key != "run" and not takes_variable(value)):
                with suppress(ReplayUsageError):
                    keywords[key] = read_value(option, value)
        return Check().with_keywords(**keywords)

    def written(self, name: str) -> dict[str, Any]:
        """The check's table, over the defaults that apply to its kind."""
        options, table = self.kind(name).options(), self.tables[name]
        defaults = {key: value for key, value in self.defaults.items() if key in options}
        return {**_without_rivals(defaults, table), **table}

    @contextmanager
    def _blaming(self, name: str, key: str | None = None) -> Iterator[None]:
        try:
            yield
        except ReplayUsageError as error:
            place = f"checks.{name}" if key is None else f"checks.{name}.{key}"
            if key and key in self.defaults and key not in self.tables[name]:
                place = key
            raise ReplayUsageError(f"{_shown(self.file)}: {place}: {error}") from None


_NEEDS = {"verify": "fingerprint", "compare": "against"}


def load_project(start: str | os.PathLike[str] = ".") -> Project:
    """Read the config that is in the folder `start`, or in the nearest folder above it."""
    if project := find_project(start):
        return project
    raise ReplayUsageError(
        f"there is no {OWN_FILE}, and no [tool.lzreplay] in a {SHARED_FILE}, in {os.path.abspath(start)} "
        "or above it. To write one: lzreplay init"
    )


def find_project(start: str | os.PathLike[str] = ".") -> Project | None:
    here = Path(start).resolve()
    for folder in (here, *here.parents):
        if len(projects := projects_in(folder)) > 1:
            files = " and ".join(_shown(project.file) for project in projects)
            raise ReplayUsageError(f"both {files} hold a config. Move it all to one of them.")
        if projects:
            return projects[0]
    return None


def projects_in(folder: Path) -> list[Project]:
    files = [folder / name for name in (OWN_FILE, SHARED_FILE) if os.path.lexists(folder / name)]
    return [project for file in files if (project := parse_project(file, read_text(file)))]


def read_text(file: Path) -> str:
    """The file's text, with its line ends and any byte order mark."""
    try:
        return file.read_bytes().decode()
    except OSError as error:
        raise ReplayUsageError(f"cannot read {_shown(file)}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ReplayUsageError(f"{_shown(file)} is not UTF-8, as TOML must be (byte {error.start})") from None


def parse_project(file: Path, text: str) -> Project | None:
    """Read a config from its text. None if it is a `pyproject.toml` that says nothing of lzreplay."""
    try:
        table: Any = tomllib.loads(text.removeprefix("\ufeff"))
        if file.name == SHARED_FILE:
            tools = table.get("tool")
            if not isinstance(tools, dict) or (table := tools.get("lzreplay")) is None:
                return None
        elif "tool" in table:
            raise ReplayUsageError("its tables have no prefix: write [checks.NAME], with defaults above it")
        tables = table.pop("checks", {}) if isinstance(table, dict) else None
        if not isinstance(tables, dict) or not all(isinstance(one, dict) for one in tables.values()):
            prefix = "tool.lzreplay." if file.name == SHARED_FILE else ""
            raise ReplayUsageError(f"each check is a table of its own, as in [{prefix}checks.shop]")
        for key in sorted(table.keys() & {key for kind in KINDS for key in kind.arguments}):
            raise ReplayUsageError(f"{key} has no default. Put it in the table of one check.")
        _refuse_unknown(table, {"checks", *(key for kind in KINDS for key in kind.options())})
        for name in tables:
            if not NAME.fullmatch(name):
                raise ReplayUsageError(f"{name!r} cannot name a check. Use letters, digits, _, - and dots.")
    except (tomllib.TOMLDecodeError, ReplayUsageError) as error:
        raise ReplayUsageError(f"{_shown(file)}: {error}") from None
    return Project(file, table, tables)


def _base_of(project: Project, name: str) -> str | None:
    """The default branch's `against`, where today's config has another. No branch picks its own base."""
    branch = default_branch(project.root)
    if not (trunk := config_in(project, branch)):
        return None
    theirs = trunk.defaults.get("against")
    if old_name := project.name_in(trunk, name):
        theirs = trunk.tables[old_name].get("against", theirs)
    if not theirs or theirs == project.written(name).get("against"):
        return None
    with suppress(ReplayUsageError):
        merge_base(revision := expand(str(theirs)), project.root)
        return revision
    return branch  # The change may be the one that mends the key.


def config_in(project: Project, revision: str | None) -> Project | None:
    """The config at the merge base of HEAD and the revision. None if git cannot tell."""
    for file in (OWN_FILE, SHARED_FILE) if revision else ():
        with suppress(ReplayUsageError):
            commit = merge_base(revision or "", project.root)
            text = git(project.root, "", "cat-file", "blob", f"{commit}:./{file}")
            if config := parse_project(project.root / file, text):
                return config
    return None


def _without_rivals(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """`jobs` and `scheduler` are two answers to one question, so either overrides both."""
    rivals = {"jobs": "scheduler", "scheduler": "jobs"}
    return {key: value for key, value in below.items() if rivals.get(key) not in above}


def _refuse_unknown(table: Mapping[str, Any], known: set[str]) -> None:
    for key in table:
        if key not in known:
            advice = _did_you_mean(key, known) or " A check takes the commands' options, with underscores."
            raise ReplayUsageError(" ".join([f"unknown key {key!r}.{advice}", *broken_adapters()]))


def _did_you_mean(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower().replace("-", "_"), sorted(known), 1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _shown(file: Path) -> str:
    return file.name if file.parent == Path.cwd() else str(file)
