"""Find the workflow classes of a subject: a class, a module, a package, or a list of them."""

import importlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from lzreplay import ReplaySubjectError, ReplayUsageError
from lzreplay.adapter import Found, NotDefined, load_object
from lzreplay_adapters.temporal.internals import definition

# A package may hold scripts that start a worker as they are imported, so only such files are.
# A workflow that this passes over cannot pass a check: each of its runs is an error.
_MAY_DEFINE_A_WORKFLOW = re.compile(rb"(?<!activity\.)\bdefn\b|\bworkflow\.run\b")
_TESTS = re.compile(r"(^|\.)(tests?|conftest|test_\w*|\w*_test)(\.|$)")


def as_list(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set | frozenset) else [given]


def is_workflow(candidate: object) -> bool:
    return isinstance(candidate, type) and definition(candidate) is not None


def names_workflows(subject: object) -> bool:
    try:
        return any(is_workflow(one) or (isinstance(one, ModuleType) and _in(one)) for one in as_list(subject))
    except ReplayUsageError:
        return True  # A file of workflows cannot be imported, as `workflows_of` will say.


def workflows_of(subject: object) -> list[type]:
    classes = [
        cls for one in as_list(subject) for cls in (_in(one) if isinstance(one, ModuleType) else [one])
    ]
    if isinstance(subject, ModuleType) and not classes:
        raise ReplayUsageError(
            f"{subject.__name__} has no class with @workflow.defn. Name any other subject as module:name."
        )
    for candidate in classes:
        if not is_workflow(candidate):
            raise ReplaySubjectError(f"{candidate!r} is listed with workflows, but has no @workflow.defn")
    return list(dict.fromkeys(classes))


def discover(modules: Iterable[ModuleType]) -> Iterator[Found]:
    """For each top-level package, the narrowest module or package that defines all of its workflows."""
    found = defaultdict(list)
    for module in modules:
        if not _TESTS.search(name := module.__name__):
            for cls in dict.fromkeys(cls for cls in named_in(module) if cls.__module__ == name):
                found[check_name(name)].append(cls)
    for name, classes in sorted(found.items()):
        home = posixpath.commonpath([cls.__module__.replace(".", "/") for cls in classes]).replace("/", ".")
        yield Found(name, home, members=tuple(f"{cls.__module__}:{cls.__qualname__}" for cls in classes))


def check_name(module: str) -> str:
    """The name of the check, and of the folder of captured runs, for the workflows of a module."""
    top = "test" if _TESTS.search(module) else module.partition(".")[0]
    return top if top.endswith("workflows") else f"{top}_workflows"


def named_in(module: ModuleType) -> list[type]:
    """A subclass inherits the definition, and is no workflow without one of its own."""
    # `isinstance` would wake a lazy object, such as Django's settings.
    classes = [one for one in list(vars(module).values()) if issubclass(type(one), type)]
    return [cls for cls in classes if is_workflow(cls) and definition(cls).cls is cls]


def _in(module: ModuleType) -> list[type]:
    """The workflows that it defines, and those that it imports unless it has its own of that type."""
    modules = {one.__name__: one for one in (module, *_submodules(module))}
    classes = dict.fromkeys(cls for one in modules.values() for cls in named_in(one))
    own = {definition(cls).name for cls in classes if cls.__module__ in modules}
    return [cls for cls in classes if cls.__module__ in modules or definition(cls).name not in own]


def _submodules(package: ModuleType) -> Iterator[ModuleType]:
    names = {name for folder in getattr(package, "__path__", ()) for name in _candidates(Path(folder))}
    for name in (f"{package.__name__}.{one}" for one in sorted(names)):
        try:
            load_object(f"{name}:__name__")
        except NotDefined:
            # On a revision's side, a package with no __init__.py also lists the working tree's new files.
            continue
        yield importlib.import_module(name)


def _candidates(folder: Path) -> Iterator[str]:
    for file in folder.rglob("*.py"):
        parts = file.relative_to(folder).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        is_module = name != "__init__" and parts[-1] != "__main__" and not any("." in part for part in parts)
        is_wanted = is_module and file.is_file() and not _TESTS.search(name)
        if is_wanted and _MAY_DEFINE_A_WORKFLOW.search(file.read_bytes()):
            yield name
