"""Find the user's files that a module imports, directly or not."""

import ast
import importlib.util
from collections.abc import Iterator
from pathlib import Path

from lzreplay._base.user_code import is_user_file


def imported_closure(*starts: Path) -> set[Path]:
    """Read from the text, since what is in `sys.modules` depends on what else this process has run."""
    found, pending = set(starts), list(starts)
    while pending:
        imported = {file.resolve() for file in _imports(pending.pop())} - found
        found |= imported
        pending += imported
    return found


def _imports(file: Path) -> Iterator[Path]:
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return
    for node in nodes:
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
