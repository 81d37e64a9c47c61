"""Read a source file as definitions, their statements, and the lines that show each part to have run."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from types import CodeType
from typing import Any

from lzreplay._reach.functions import codes_in
from lzreplay._reach.tracer import Span, spans_of

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# The names of the definitions that hold a function's annotations, and its or a class's decorators.
PARAMETERS, RESULT, DECORATORS = "(parameters)", "(result)", "(decorators)"
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
# These change nothing that a function's own code does.
_INERT_FIELDS = ("annotation", "returns", "type_comment", "type_params", "kind", "ctx")
_INERT_STATEMENTS = (ast.Global, ast.Nonlocal, ast.Import, ast.ImportFrom)


@dataclass(frozen=True)
class Site:
    """Code here has run if `function` was entered and, if there are `lines`, any of them ran.

    `function` is a first line and a name. It is None for code that runs as its module is imported.
    Where a line can run without the code, as with an arm of `a if b else c`, its `span` must have run too.
    In a table, `entry` has the key at each depth, and whether that is a dict's.
    In a parameter's default, `default_of` is that parameter.
    """

    function: tuple[int, str] | None
    lines: frozenset[int] = frozenset()
    span: Span | None = None
    entry: tuple[tuple[str, bool], ...] = ()
    default_of: str | None = None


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
    """A function, a class, or a statement that sets or fills a variable of a module or a class.

    An imported name is one too. So are the annotations of a function's parameters, that of its result,
    and its decorators: a library may read these and never call it.
    """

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
    def is_annotation(self) -> bool:
        return self.name in (PARAMETERS, RESULT, DECORATORS)

    @property
    def is_variable(self) -> bool:
        return not (self.is_function or self.is_class or self.is_annotation)

    @property
    def is_field(self) -> bool:
        return isinstance(self.node, ast.AnnAssign)

    @property
    def is_like_a_field(self) -> bool:
        """It is one, or is set by a call, as in `name = String()` or `RED = auto()`."""
        return self.is_field or isinstance(getattr(self.node, "value", None), ast.Call)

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
            span = _span(node) if nesting and self.outline.shares_its_line(node) else None
            own = replace(site, lines=lines, span=span)
            yield Statement(nesting, list(self._tokens(node, None, "", start, own)))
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
        if site.function and _is_optional(node, parent, role) and self.outline.has_code_in(_span(node)):
            site = replace(site, span=_span(node))
        elif (site.lines if self.is_function else self.is_variable and not site.function) and (
            key := self._key_of(node, parent)
        ):
            site = replace(site, entry=(*site.entry, key))
        if role in ("defaults", "kw_defaults") and self.is_function and parent is self.node.args:
            given = getattr(parent, role)
            takers = parent.kwonlyargs if role == "kw_defaults" else parent.posonlyargs + parent.args
            site = replace(site, default_of=takers[given.index(node) - len(given)].arg)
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

    def _key_of(self, node: Any, table: Any) -> tuple[str, bool] | None:
        """The key of the entry that a node is part of, if its parent is a table or sets an entry."""
        match table:
            case ast.Dict(keys, values) if key := keys[(keys if node in keys else values).index(node)]:
                return ast.unparse(key), True
            case ast.Call(ast.Name("dict"), keywords=keywords) if node in keywords:
                return repr(node.arg), True
            case ast.Assign([ast.Subscript(slice=key)]):
                return ast.unparse(key), True
            case ast.List(entries) | ast.Tuple(entries) if node in entries:
                return str(entries.index(node)), False
        return None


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

    def shares_its_line(self, node: ast.AST) -> bool:
        """Whether a statement comes after something else, as in `if a: b`."""
        return isinstance(node, ast.stmt) and bool(
            self.text_of(node.lineno).encode()[: node.col_offset].strip()
        )

    def has_code_in(self, span: Span) -> bool:
        return any(is_within(one, span) for line in lines_of(span) for one in self._spans[line])

    @cached_property
    def lines_with_code(self) -> set[int]:
        return {line for code in self._codes for _, _, line in code.co_lines() if line}

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def imports(self) -> dict[str, list["Import"]]:
        """By the name that they bind."""
        bound = defaultdict(list)
        for node in ast.walk(self.tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
                if isinstance(node, ast.Import) and not alias.asname:
                    parts = parts[:1]
                name = alias.asname or parts[-1]
                bound[name].append(Import(self, None, name, alias, origin=parts))
        return dict(bound)

    @cached_property
    def names(self) -> set[str]:
        """The qualified name of all that it defines or imports."""
        return {one.qualified_name for one in self.definitions}.union(self.imports)

    def origin_of(self, name: str | None) -> list[str]:
        return self.imports[name][-1].origin if name in self.imports else []

    @property
    def module(self) -> str:
        """The last part of its name."""
        return self.path.parent.name if self.path.stem == "__init__" else self.path.stem

    @cached_property
    def _codes(self) -> list[CodeType]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return list(codes_in(compile(self.tree, self.path, "exec", dont_inherit=True)))
        except SyntaxError:
            return []

    @cached_property
    def _spans(self) -> dict[int, set[Span]]:
        by_line = defaultdict(set)
        for span in (span for code in self._codes for span in spans_of(code) if span):
            by_line[span[0][0]].add(span)
        return by_line

    def _gather(self, holder: Any, owner: Definition | None) -> None:
        for node in (node for name in _BLOCKS for node in getattr(holder, name, [])):
            if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
                self._gather(node, added := self._add(owner, node.name, node))
                if given := added.decorators:
                    self._add(added, DECORATORS, ast.copy_location(ast.Tuple(given, ast.Load()), given[0]))
                if added.is_function:
                    self._add_annotations(added)
            elif any(hasattr(node, name) for name in _BLOCKS):
                self._gather(node, owner)
            elif not owner or owner.is_class:
                for name in _variables_set_by(node):
                    self._add(owner, name, node)

    def _add_annotations(self, function: Definition) -> None:
        parameters = [one.annotation for one in ast.walk(function.node.args) if isinstance(one, ast.arg)]
        for name, each in ((PARAMETERS, parameters), (RESULT, [function.node.returns])):
            if given := list(filter(None, each)):
                self._add(function, name, ast.copy_location(ast.Tuple(given, ast.Load()), given[0]))

    def _add(self, owner: Definition | None, name: str, node: ast.AST) -> Definition:
        self.definitions.append(definition := Definition(self, owner, name, node))
        if owner:
            owner.members.append(definition)
        return definition


@dataclass(eq=False)
class Import(Definition):
    """`origin` has the parts of the full name of what is imported, less any leading dots."""

    origin: list[str] = field(default_factory=list)


def is_within(inner: Span, outer: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def lines_of(span: Span) -> range:
    return range(span[0][0], span[1][0] + 1)


def _span(node: Any) -> Span:
    return (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)


def _is_optional(node: ast.AST, parent: Any, role: str) -> bool:
    """Whether the parent can be evaluated without this part of it."""
    match parent:
        case ast.IfExp():
            return role != "test"
        case ast.BoolOp(values=operands) | ast.Compare(comparators=operands):
            return node in operands[1:]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return role != "generators"
    return role in ("ifs", "msg", "guard")


def last_name(node: ast.AST) -> str:
    """The `b` of `a.b[0](c)`."""
    while isinstance(node, ast.Call | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "attr", None) or getattr(node, "id", "")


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
