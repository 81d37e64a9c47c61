"""Find the user's files that a module imports, directly or not, and the code that a function uses."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lzreplay._base.user_code import is_user_file


def imported_closure(*starts: Path) -> set[Path]:
    """Read from the text, since what is in `sys.modules` depends on what else this process has run."""
    found, pending = set(starts), list(starts)
    while pending:
        imported = {file.resolve() for file in _imports(pending.pop())} - found
        found |= imported
        pending += imported
    return found


def statements_behind(code: Any) -> list[str]:
    """The user's top-level statements that define a function or a class, and all that it names in turn.

    They have no comments, and are matched by name alone, which may take in too many.
    """
    file = getattr(sys.modules.get(code.__module__), "__file__", None)
    if not (file and is_user_file(file)):
        return []
    home = Path(file).resolve()
    statements = {path: _parsed(path).body for path in sorted(imported_closure(home))}
    line = code.__code__.co_firstlineno if "<lambda>" in code.__qualname__ else 0
    taken = [one for one in statements[home] if one.lineno <= line <= (one.end_lineno or 0)]
    names = {code.__qualname__.partition(".")[0], *(name for one in taken for name in _names_in(one))}
    waiting = {one: _defined_by(one) for body in statements.values() for one in body}
    while found := [one for one, defined in waiting.items() if defined & names]:
        for one in found:
            del waiting[one]
            names |= _names_in(one) if not isinstance(one, ast.ImportFrom) else _renamed(one, names)
        taken += found
    return sorted(ast.unparse(one) for one in taken if not isinstance(one, ast.Import | ast.ImportFrom))


def _defined_by(statement: ast.stmt) -> set[str]:
    """The names that it binds, or whose objects it may change, as `FIELDS.add("email")` does."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        # A decorator may register it with another function, as `@scrub.register` does.
        owners = (node for one in statement.decorator_list for node in ast.walk(one))
        return {statement.name, *(ast.unparse(one.value) for one in owners if isinstance(one, ast.Attribute))}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname for alias in statement.names if alias.asname}
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return {name for target in targets for name in _names_in(target)}
    return _names_in(statement)


def _renamed(statement: ast.ImportFrom, names: set[str]) -> set[str]:
    return {alias.name for alias in statement.names if alias.asname in names}


def _names_in(tree: ast.AST) -> set[str]:
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute))
    return {node.id if isinstance(node, ast.Name) else node.attr for node in nodes}


def _parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])


def _imports(file: Path) -> Iterator[Path]:
    for node in ast.walk(_parsed(file)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _absolute_module_files(alias.name.split("."))
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                parts = [*(node.module.split(".") if node.module else []), alias.name]
                if not node.level:
                    yield from _absolute_module_files(parts)
                elif node.level <= len(file.parents):
                    yield from _module_files(file.parents[node.level - 1], parts)


def _absolute_module_files(parts: list[str]) -> Iterator[Path]:
    try:
        spec = importlib.util.find_spec(parts[0])
    except (ImportError, ValueError):
        return
    if spec is None:
        return
    files = [Path(spec.origin)] if spec.origin and spec.origin.endswith(".py") else []
    for folder in spec.submodule_search_locations or ():
        files += _module_files(Path(folder), parts[1:])
    yield from (file for file in files if is_user_file(str(file)))


def _module_files(package: Path, parts: list[str]) -> Iterator[Path]:
    """The files that importing `parts` from within `package` runs."""
    for depth in range(len(parts) + 1):
        path = package.joinpath(*parts[:depth])
        candidates = [path / "__init__.py", *([path.with_name(f"{path.name}.py")] if depth else [])]
        yield from filter(Path.is_file, candidates)
