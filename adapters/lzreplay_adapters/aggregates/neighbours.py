"""Find the aggregates that lie beside an application's modules, but that it neither names nor has stored.

Their files are read and never imported, since one may be a script that writes to the store.
"""

import ast
import inspect
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType

from lzreplay.adapter import Reach, is_user_class
from lzreplay_adapters.aggregates.library import BaseAggregate

_HAS_AN_APPLICATION = re.compile(r"^\s*class \w+\([^)]*(Application|Follower|Leader)", re.MULTILINE).search
_IS_A_HANDLER = re.compile(r"__init__|__post_init__|apply|mutate|upcast_v\d+_v\d+").fullmatch
_DECORATOR = re.compile(r"(?:\w+\.)*(?:event|triggers)(?:\(['\"]?([\w.]+)['\"]?\))?").fullmatch


def declare_neighbours(reach: Reach, app: type, aggregates: Collection[type]) -> None:
    """A file that has another application, or that such a file mentions, is left to that one."""
    known = {base for cls in (app, *aggregates) for base in cls.__mro__}
    files, texts = set[Path](), dict[Path, str]()
    for cls in filter(is_user_class, known):
        with suppress(OSError, TypeError):
            files.add(Path(inspect.getfile(cls)))
    for file in {one for folder in {file.parent for file in files} for one in folder.glob("*.py")} - files:
        if not re.match(r"test_|conftest|.*_test$", file.stem):
            with suppress(OSError):
                texts[file] = file.read_text("utf-8", "replace")
    theirs = {
        word for text in texts.values() if _HAS_AN_APPLICATION(text) for word in re.findall(r"\w+", text)
    }
    bases = "|".join({"Aggregate", *(one.__name__ for one in known if issubclass(one, BaseAggregate))})
    for file, text in texts.items():
        names = re.findall(rf"^class (\w+)\([^)]*\b(?:{bases})[][,)]", text, re.MULTILINE)
        if names and file.stem not in theirs and not _HAS_AN_APPLICATION(text):
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                _declare_file(reach, str(file), ast.parse(text), names)


def _declare_file(reach: Reach, file: str, tree: ast.Module, names: Collection[str]) -> None:
    codes = {one.co_qualname: one for one in _codes(compile(tree, file, "exec", dont_inherit=True))}
    classes = [(one.name, one) for one in tree.body if isinstance(one, ast.ClassDef) and one.name in names]
    for name, cls in classes:
        reach.classes.setdefault((file, name), False)
        for member in cls.body:
            if isinstance(member, ast.ClassDef):
                classes.append((f"{name}.{member.name}", member))
                if member.bases and member.name not in ("Event", "Snapshot"):
                    reach.declare_event_type(f"{name}.{member.name}")
            elif isinstance(member, ast.FunctionDef):
                events = [found for one in member.decorator_list if (found := _DECORATOR(ast.unparse(one)))]
                for event in events:
                    reach.declare_event_type(f"{name}.{event[1] or member.name.title().replace('_', '')}")
                if (events or _IS_A_HANDLER(member.name)) and (code := codes.get(f"{name}.{member.name}")):
                    reach.declare_handler(
                        FunctionType(code, {}, closure=(CellType(),) * len(code.co_freevars))
                    )


def _codes(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _codes(inner)
