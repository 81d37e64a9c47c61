"""Find the subjects that a project defines, importing as little of it as will do."""

import ast
import importlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from traceback import walk_tb
from types import FrameType, ModuleType
from typing import Any, NoReturn

from lzreplay._base.loading import importing_user_code, load_object
from lzreplay._base.patches import listen_for, set_for_now
from lzreplay._base.text import describe_exception
from lzreplay._base.user_code import user_modules
from lzreplay._check.registry import installed
from lzreplay._sources.source import Found
from lzreplay._workers.time_limit import PATIENCE, TimeLimit

_IMPORT_LIMIT_S = 60
_TESTS = re.compile(r"tests?|conftest|test_.*|.*_tests?")
# These hold no subject of the project's. The first are passed over at any depth, the rest outside packages.
_NEVER = {"migrations", "alembic", "scripts", "node_modules", "site-packages", "__pycache__", "__main__"}
_TOOLING = {"bin", "build", "dist", "docs", "examples", "benchmarks", "setup", "manage", "noxfile"}
_MARKS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
# These connect in compiled code, which raises no audit event. A pool does so in a thread, and retries.
_CONNECTORS = (
    "psycopg.connect",
    "psycopg.Connection.connect",
    "psycopg.AsyncConnection.connect",
    "psycopg2.connect",
    "psycopg_pool.ConnectionPool.open",
)


@dataclass
class Discovery:
    """`passed_over` says why a file or module may hide a subject, or why a subject gets no check.

    `covered` has the `module:name` of each class that the configured subjects hold.
    """

    found: list[Found] = field(default_factory=list)
    passed_over: dict[str, str] = field(default_factory=dict)
    covered: set[str] = field(default_factory=set)


def discover(
    import_path: Sequence[str], configured: Collection[str] = (), setup: str | None = None
) -> Discovery:
    """Call this in a worker that has `import_path` on its path. The first folder is the project's root."""
    root, discovery = Path(import_path[0]), Discovery()
    texts = {file: file.read_bytes().decode(errors="replace") for file in _python_files(root)}
    own = {file: text for file, text in texts.items() if is_project_code(file.relative_to(root), root)}
    names = []
    for file in worth_importing(own, hints()):
        if is_script(file, texts):
            discovery.passed_over[str(file.relative_to(root))] = "it is a script, so it was not imported"
        else:
            names.append(module_name(file, import_path))
    if setup:
        try:
            with _sealed(), TimeLimit(_IMPORT_LIMIT_S / PATIENCE):
                load_object(setup)()
        except (Exception, SystemExit) as error:
            discovery.passed_over[setup] = f"it stopped at {describe_exception(error)}"
    modules, failures = import_sealed(names)
    discovery.passed_over |= failures
    homes = {module_name(file, import_path) for file in own}
    for found in found_in([module for module in modules if module.__name__ in homes]):
        if found.unsupported:
            discovery.passed_over[found.subject] = found.unsupported
        else:
            discovery.found.append(found)
    if any(found.members for found in discovery.found):
        modules, _ = import_sealed(subject.partition(":")[0] for subject in configured)
        held = (one for subject in configured for one in _held_by(subject, modules))
        discovery.covered = {
            f"{one.__module__}:{one.__qualname__}" for one in held if issubclass(type(one), type)
        }
    return discovery


def _held_by(subject: str, modules: Sequence[ModuleType]) -> Iterator[Any]:
    """The subject itself, or what is in it if it is a list, a module or a package."""
    home, _, name = subject.partition(":")
    named = vars(sys.modules[home]).get(name) if home in sys.modules else None
    for one in named if isinstance(named, list | tuple | set | frozenset) else [named]:
        yield from _held_by(one.__name__, modules) if type(one) is ModuleType else [one]
    for module in modules if not name else ():
        if f"{module.__name__}.".startswith(f"{home}."):
            yield from list(vars(module).values())


def hints() -> list[str]:
    return [word for adapter in installed().adapters.values() for word in adapter.hints]


def found_in(modules: Sequence[ModuleType]) -> list[Found]:
    return [found for adapter in installed().adapters.values() for found in adapter.discover(modules)]


def is_project_code(file: PurePath, root: Path) -> bool:
    """Whether a path from `root` is a module that may hold a subject, unlike a test or a migration."""
    for path in (file.with_suffix(""), *file.parents[:-1]):
        is_tooling = path.name in _TOOLING and not (root / path.parent / "__init__.py").exists()
        if is_tooling or path.name in _NEVER or _TESTS.fullmatch(path.name) or not path.name.isidentifier():
            return False
    return True


def worth_importing(texts: dict[Path, str], words: Collection[str]) -> list[Path]:
    """The files that define a class, and mention one of `words` or derive from a class of such a file.

    A file with no class counts too if it mentions a word, and calls one of an adapter's `makers` as it loads.
    """
    chosen: list[Path] = []
    classes: set[str] = set()
    bases = {
        file: re.findall(r"^\s*class \w+(?:\[.*?\])?(\([^)]*)?", text, re.M) for file, text in texts.items()
    }
    waiting = {file: set(re.findall(r"\w+", " ".join(each))) for file, each in bases.items() if each}
    while more := [f for f in waiting if waiting[f] & classes or any(word in texts[f] for word in words)]:
        chosen += more
        for file in more:
            classes.update(re.findall(r"^\s*class (\w+)", texts[file], re.M))
            del waiting[file]
    for maker in (name for adapter in installed().adapters.values() for name in adapter.makers):
        call = re.compile(rf"^\w.*= *(\w+\.)*{maker}\(", re.M)
        chosen += (f for f, text in texts.items() if call.search(text) and any(one in text for one in words))
    return sorted(set(chosen))


def is_script(file: Path, texts: dict[Path, str]) -> bool:
    """Whether importing it would make calls for their effect, while no other file imports it."""
    importing = re.compile(rf"^\s*(from|import) .*\b{file.stem}\b", re.M)
    if file.stem == "__init__" or any(importing.search(texts[other]) for other in texts if other != file):
        return False
    try:
        return any(map(_acts, ast.parse(file.read_bytes()).body))
    except (SyntaxError, ValueError):
        return False


def module_name(file: Path, import_path: Sequence[str]) -> str:
    home = max((folder for folder in import_path if file.is_relative_to(folder)), key=len)
    return ".".join(file.relative_to(home).with_suffix("").parts).removesuffix(".__init__")


def import_sealed(names: Iterable[str]) -> tuple[list[ModuleType], dict[str, str]]:
    """Import modules without letting them reach a store. Returns the user's modules, and any failures.

    A module that fails is among them with what it had defined by then, as it may end with `app = Shop()`.
    """
    partial, failures = {}, {}
    with importing_user_code(), _sealed():
        for name in names:
            try:
                with TimeLimit(_IMPORT_LIMIT_S / PATIENCE):
                    importlib.import_module(name)
            except (Exception, SystemExit) as error:
                failures[name] = f"its import stopped at {describe_exception(error)}"
                for frame, _ in walk_tb(error.__traceback__):
                    if frame.f_code.co_name == "<module>":
                        module = partial[frame.f_globals["__name__"]] = ModuleType("")
                        vars(module).update(frame.f_globals)
    # An adapter may look a class's module up by name.
    sys.modules.update(partial | sys.modules)
    return [module for _, module in sorted(user_modules().items())], failures


def _acts(statement: ast.AST) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return False
    if isinstance(statement, ast.If) and "__main__" in ast.dump(statement.test):
        return False
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return is_call or any(map(_acts, ast.iter_child_nodes(statement)))


def _python_files(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        if _MARKS_OF_AN_ENVIRONMENT & {*folders, *files} and folder != str(root):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if name.isidentifier() and name != "node_modules")
        paths = (Path(folder, name) for name in sorted(files) if name.endswith(".py"))
        yield from (path for path in paths if os.access(path, os.R_OK))


@contextmanager
def _sealed() -> Iterator[None]:
    """Refuse connections, database files, and writes to any file but a log."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise PermissionError("a module may not connect or write while lzreplay only looks at it")

    def hear(event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if event == "sqlite3.connect" and re.search(":memory:|mode=memory", str(arguments[0])):
            return
        if event == "open" and (
            isinstance(arguments[0], int) or not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        ):
            return
        caller = frame.f_globals.get("__name__") if frame else None
        if caller not in ("logging", "tempfile") and arguments[0] != os.devnull:
            refuse()

    with ExitStack() as patches:
        for connector in _CONNECTORS:
            library, *classes, function = connector.split(".")
            with suppress(ImportError):
                module = importlib.import_module(library)
                set_for_now(patches, getattr(module, classes[0]) if classes else module, function, refuse)
        set_for_now(patches, sys, "dont_write_bytecode", True)
        events = ("open", "sqlite3.connect", "socket.connect", "os.remove", "os.rename", "shutil.rmtree")
        listen_for(patches, events, hear)
        yield
