"""Read a source file as definitions, their statements, and the lines that show each part to have run."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from types import CodeType
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
# These change nothing that a function does.
_INERT_FIELDS = ("annotation", "returns", "type_comment", "type_params", "kind", "ctx")
_INERT_STATEMENTS = (ast.Global, ast.Nonlocal, ast.Import, ast.ImportFrom)


@dataclass(frozen=True)
class Site:
    """Code here has run if `function` was entered and, if there are `lines`, any of them ran.

    `function` is a first line and a name. It is None for code that runs as its module is imported.
    """

    function: tuple[int, str] | None
    lines: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Token:
    """One node of a statement. `text` is the same however the node is laid out."""

    text: str
    line: int
    site: Site
    node: ast.AST
    parent: ast.AST | None


@dataclass(eq=False)
class Statement:
    """A simple statement, or the head of a compound one. `nesting` names the blocks that hold it."""

    nesting: tuple[str, ...]
    tokens: list[Token]

    @cached_property
    def text(self) -> tuple[str, ...]:
        return tuple(token.text for token in self.tokens)

    @cached_property
    def parents(self) -> tuple[int | None, ...]:
        """The index of each token's parent, which tells `f(g(a), b)` from `f(g(a, b))`."""
        places = {id(token.node): index for index, token in enumerate(self.tokens)}
        return tuple(places.get(id(token.parent)) for token in self.tokens)

    @property
    def shape(self) -> tuple[object, ...]:
        """Equal only for statements that mean the same."""
        return self.nesting, self.text, self.parents


@dataclass(eq=False)
class Definition:
    """A function, a class, or a statement that sets or fills a variable of a module or a class."""

    outline: "Outline"
    owner: "Definition | None"
    name: str
    node: Any
    members: list["Definition"] = field(default_factory=list)

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, FUNCTIONS)

    @property
    def is_class(self) -> bool:
        return isinstance(self.node, ast.ClassDef)

    @property
    def qualified_name(self) -> str:
        return f"{self.owner.qualified_name}.{self.name}" if self.owner else self.name

    @property
    def decorators(self) -> list[ast.expr]:
        return getattr(self.node, "decorator_list", [])

    @property
    def first_line(self) -> int:
        return int(min(one.lineno for one in [self.node, *self.decorators]))

    @cached_property
    def statements(self) -> list[Statement]:
        """The head comes first. Definitions within this one have their own."""
        site = Site((self.first_line, self.name) if self.is_function else None)
        head = Statement((), list(self._tokens(self.node, None, "", self.node.lineno, site)))
        return [head, *self._block(self.node.body, (), site)] if self.is_function else [head]

    @cached_property
    def shape(self) -> tuple[object, ...]:
        return tuple(statement.shape for statement in self.statements)

    def _block(self, nodes: list[Any], nesting: tuple[str, ...], site: Site) -> Iterator[Statement]:
        for node in nodes:
            if isinstance(node, (*FUNCTIONS, ast.ClassDef)) or _is_inert(node):
                continue
            start = node.pattern.lineno if isinstance(node, ast.match_case) else node.lineno
            # The first line of `if (` may have no instruction.
            lines = frozenset([start, *(one.line for one in self._tokens(node, None, "", start, site))])
            yield Statement(nesting, list(self._tokens(node, None, "", start, replace(site, lines=lines))))
            for name in _BLOCKS:
                block = getattr(node, name, [])
                is_elif = name == "orelse" and [type(node), *map(type, block)] == [ast.If, ast.If]
                # A new `elif` does not change the depth of the later ones.
                inner = (*nesting[:-1], "elif") if is_elif and nesting[-1:] == ("elif",) else None
                step = "elif" if is_elif else f"{type(node).__name__}.{name}"
                yield from self._block(block, inner or (*nesting, step), site)

    def _tokens(self, node: Any, parent: Any, role: str, line: int, site: Site) -> Iterator[Token]:
        if isinstance(node, ast.Attribute):
            line = node.end_lineno or line
        elif isinstance(node, ast.operator) and isinstance(parent, ast.BinOp):
            line = parent.right.lineno
        else:
            line = getattr(node, "lineno", line)
        if isinstance(parent, ast.Lambda) and role == "body":
            site = Site((parent.lineno, "<lambda>"), frozenset([line]))
        # The compiler folds constants, and leaves nothing on their lines.
        elif parent and site.lines and line in self.outline.lines_with_code:
            site = replace(site, lines=frozenset([line]))
        skipped = [*_INERT_FIELDS, *(() if isinstance(node, ast.expr) else _BLOCKS)]
        if node is self.node and isinstance(node, ast.AnnAssign):
            skipped = []  # A library may convert a field's value to its type.
        parts = [
            (name, part)
            for name, value in ast.iter_fields(node)
            if name not in skipped
            for part in (value if isinstance(value, list) else [value])
        ]
        if isinstance(node, ast.AnnAssign) and skipped:
            kind, parts = "Assign", [("targets", node.target), ("value", node.value)]
        else:
            kind = type(node).__name__
        plain = [repr(part) for _, part in parts if not isinstance(part, ast.AST | None)]
        yield Token(" ".join([role, kind, *plain]), line, site, node, parent)
        for name, part in parts:
            if isinstance(part, ast.AST):
                yield from self._tokens(part, node, name, line, site)


class Outline:
    """A file's definitions at every depth. A file that is missing, or is not Python, has none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.definitions: list[Definition] = []
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(text := decode_source(path.read_bytes()))
        except (OSError, SyntaxError, ValueError):
            self.tree, text = ast.Module([], []), ""
        self._lines = text.split("\n")
        self._gather(self.tree, None)

    def text_of(self, line: int) -> str:
        return self._lines[line - 1]

    @cached_property
    def lines_with_code(self) -> set[int]:
        try:
            with warnings.catch_warnings(action="ignore"):
                codes = [compile(self.tree, self.path, "exec", dont_inherit=True)]
        except SyntaxError:
            return set()
        for code in codes:
            codes += [one for one in code.co_consts if isinstance(one, CodeType)]
        return {line for code in codes for _, _, line in code.co_lines() if line}

    @cached_property
    def imports(self) -> dict[str, list[str]]:
        """For each name that an import binds, the parts of its full name, less any leading dots."""
        bound = {}
        for node in ast.walk(self.tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
                if isinstance(node, ast.Import) and not alias.asname:
                    parts = parts[:1]
                bound[alias.asname or parts[-1]] = parts
        return bound

    def _gather(self, holder: Any, owner: Definition | None) -> None:
        for node in (node for name in _BLOCKS for node in getattr(holder, name, [])):
            if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
                self._gather(node, self._add(owner, node.name, node))
            elif any(hasattr(node, name) for name in _BLOCKS):
                self._gather(node, owner)
            elif not owner or owner.is_class:
                for name in _variables_set_by(node):
                    self._add(owner, name, node)

    def _add(self, owner: Definition | None, name: str, node: ast.AST) -> Definition:
        self.definitions.append(definition := Definition(self, owner, name, node))
        if owner:
            owner.members.append(definition)
        return definition


def root_name(node: ast.AST) -> str | None:
    """The `a` of `a.b[0](c)`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.Starred):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def _variables_set_by(node: Any) -> list[str]:
    if isinstance(node, ast.Expr):
        is_method_call = isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute)
        targets = [node.value] if is_method_call else []
    else:
        targets = [node.target] if hasattr(node, "target") else getattr(node, "targets", [])
    return list(filter(None, (root_name(one) for each in targets for one in getattr(each, "elts", [each]))))


def _is_inert(node: ast.AST) -> bool:
    """A docstring, a bare annotation or the like."""
    is_text = isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str)
    return (
        is_text or isinstance(node, _INERT_STATEMENTS) or (isinstance(node, ast.AnnAssign) and not node.value)
    )
