"""Find a project's applications, for `lzreplay init` and for naming the stores that its tests make."""

import ast
import inspect
import re
import sys
import textwrap
from abc import ABC
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import PurePath
from types import ModuleType
from typing import Any

from eventsourcing.application import Application, project_aggregate
from eventsourcing.system import System

from lzreplay.adapter import Found
from lzreplay_adapters.aggregates.followers.advice import is_plain_leader, named_in, reference
from lzreplay_adapters.aggregates.followers.ownership import origins
from lzreplay_adapters.aggregates.kinds import (
    DCB_UNSUPPORTED,
    has_policy,
    is_application,
    is_dcb,
    is_librarys,
    is_projection,
)

_TEST_PART = re.compile(r"tests?|conftest|test_.*|.*_test").fullmatch


def discover(modules: Sequence[ModuleType]) -> Iterator[Found]:
    references: dict[Any, str] = {}
    for module in modules:
        for name, cls in named_in([module], type):
            if cls.__module__ == module.__name__ and (is_application(cls) or is_projection(cls)):
                references.setdefault(cls, name)
            elif cls.__module__ == module.__name__ and is_dcb(cls):
                yield Found(check_name(cls), name, unsupported=DCB_UNSUPPORTED)
    subjects = {cls: name for cls, name in references.items() if not _is_only_a_base(cls, references)}
    for cls, name in subjects.items():
        if is_application(cls):
            yield Found(check_name(cls), name, options=_projector_options([cls]))
    yield from _followers(subjects, {system: name for name, system in named_in(modules, System)})


def _followers(subjects: Mapping[Any, str], systems: Mapping[System, str]) -> Iterator[Found]:
    """One for each system, and for each other follower of a sole leader."""

    def found(name: str, subject: str, leader: type, followers: Iterable[type]) -> Found:
        options = {"application": subjects.get(leader) or reference(leader), **_projector_options(followers)}
        return Found(name, subject, options=options, source_name=check_name(leader))

    in_systems = {system.get_app_cls(name) for system in systems for name in system.followers}
    for system, subject in systems.items():
        first = [check_name(system.get_app_cls(name)) for name in origins(system)]
        options = _projector_options(map(system.get_app_cls, system.followers))
        # The folder that holds each application's logs has those of several leaders.
        source = first[0] if len(first) == 1 else "."
        if first:
            yield Found(f"{'_and_'.join(first)}_followers", subject, options=options, source_name=source)
    leaders = list(filter(is_plain_leader, subjects))
    for cls, subject in subjects.items() if len(leaders) == 1 else ():
        if is_projection(cls):
            yield found(check_name(cls), subject, leaders[0], ())
        elif has_policy(cls) and cls not in in_systems:
            yield found(f"{check_name(cls)}_policy", subject, leaders[0], [cls])


def _projector_options(classes: Iterable[type]) -> dict[str, list[str]]:
    projectors = list(dict.fromkeys(one for cls in classes for one in _projectors(cls)))
    return {"projector": projectors} if projectors else {}


def check_name(cls: type) -> str:
    """The class's name in snake case."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()


def project_class(cls: type, root: PurePath) -> type:
    """The application that a class stands for, if it is a subclass that a test has made."""
    bases = [base for base in cls.__mro__ if issubclass(base, Application) and not is_librarys(base)]
    importable = [base for base in bases if _is_importable(base)]
    own = [base for base in importable if not is_test_module(base.__module__, root)]
    return own[0] if own else [cls, *importable][-1]


def is_test_module(name: str, root: PurePath) -> bool:
    """Whether its name, or its path within the project at `root`, is of the kind that tests have."""
    folder = PurePath(getattr(sys.modules.get(name), "__file__", None) or "").parent
    folders = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
    return any(map(_TEST_PART, [*name.split("."), *folders]))


def _is_importable(code: Any) -> bool:
    with suppress(AttributeError):
        return attrgetter(code.__qualname__)(sys.modules.get(code.__module__)) is code
    return False


def _is_only_a_base(cls: type, others: Iterable[type]) -> bool:
    """Whether it is abstract, or has subclasses and no command."""
    # `inspect.isabstract` needs ABCMeta, which a follower lacks in early versions of the library.
    members = (member for _, member in inspect.getmembers_static(cls))
    if ABC in cls.__bases__ or any(
        getattr(member, "__isabstractmethod__", False) is True for member in members
    ):
        return True
    inherited = {name for base in cls.__mro__ if is_librarys(base) for name in vars(base)}
    functions = {name for name, _ in inspect.getmembers_static(cls, inspect.isfunction)}
    has_command = any(not name.startswith("_") for name in functions - inherited)
    return not has_command and any(cls in other.__mro__[1:] for other in others)


def _projectors(cls: type) -> Iterator[str]:
    """As `module:name`, each function that the application's methods pass as `projector_func`."""
    for base in cls.__mro__:
        with suppress(OSError, TypeError, SyntaxError):
            tree = None if is_librarys(base) else ast.parse(textwrap.dedent(inspect.getsource(base)))
            for node in ast.walk(tree) if tree else ():
                if isinstance(node, ast.keyword) and node.arg == "projector_func":
                    yield from _reference(base, ast.unparse(node.value))


def _reference(cls: type, expression: str) -> Iterator[str]:
    name = re.sub(r"^(self|cls)\b", cls.__qualname__, expression)
    with suppress(AttributeError, TypeError, ValueError):
        function = attrgetter(name)(sys.modules[cls.__module__])
        inspect.signature(function).bind(None, [])
        if function is not project_aggregate:
            is_plain = inspect.isfunction(function) and _is_importable(function)
            yield f"{function.__module__}:{function.__qualname__}" if is_plain else f"{cls.__module__}:{name}"
