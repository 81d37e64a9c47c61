"""Every small edit that a few rules can make to a module. Each keeps the numbers of all lines."""

import ast
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass

OPERATORS = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add],
    ast.Div: [ast.Mult],
    ast.FloorDiv: [ast.Mult, ast.Div],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
}
OPPOSITES = {"min": "max", "max": "min", "sorted": "list", "reversed": "list", "int": "round", "round": "int"}
FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Edit:
    """`statement` is the first line of the statement that has the edit, and `text` the edited module."""

    statement: int
    lines: range
    description: str
    text: str


def edits_of(text: str) -> Iterator[Edit]:
    """Leaves alone what no replay runs, or only declares: activities, decorators, annotations, docstrings."""
    rows = text.encode().splitlines(keepends=True)
    for statement, node, variant in _variants(ast.parse(text), None, in_function=False):
        before = b"".join(rows[: node.lineno - 1]) + rows[node.lineno - 1][: node.col_offset]
        after = rows[node.end_lineno - 1][node.end_col_offset :] + b"".join(rows[node.end_lineno :])
        old, new = ast.unparse(node), ast.unparse(variant)
        padded = new + "\n" * (node.end_lineno - node.lineno)
        if isinstance(node, ast.expr):
            padded = f"({padded})"
        if new != old:
            lines = range(statement.lineno, node.end_lineno + 1)
            yield Edit(lines[0], lines, f"{old} -> {new}", before.decode() + padded + after.decode())


def _variants(node: ast.AST, statement: ast.stmt | None, *, in_function: bool) -> Iterator[tuple]:
    if isinstance(node, FUNCTIONS) and "activity.defn" in map(ast.unparse, node.decorator_list):
        return
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    statement = node if isinstance(node, ast.stmt) else statement
    yield from ((statement, node, variant) for variant in _changed(node))
    if in_function and isinstance(
        node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.Return | ast.Raise
    ):
        yield statement, node, ast.Pass()
    if isinstance(node, ast.If | ast.IfExp | ast.While):
        yield statement, node.test, ast.UnaryOp(ast.Not(), node.test)
    if isinstance(node, FUNCTIONS | ast.ClassDef):
        children = node.body
    elif isinstance(node, ast.JoinedStr):  # Before Python 3.12 its parts have no positions.
        children = []
    else:
        children = [one for one in ast.iter_child_nodes(node) if one is not getattr(node, "annotation", None)]
    for child in children:
        yield from _variants(child, statement, in_function=in_function or isinstance(node, FUNCTIONS))


def _changed(node: ast.AST) -> Iterator[ast.AST]:
    def having(**fields: object) -> ast.AST:
        variant = copy(node)
        vars(variant).update(fields)
        return variant

    match node:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) | ast.AugAssign(op=op):
            yield from (having(op=other()) for other in OPERATORS.get(type(op), []))
        case ast.Compare(ops=ops):
            for at, op in enumerate(ops):
                yield from (having(ops=[*ops[:at], one(), *ops[at + 1 :]]) for one in OPERATORS[type(op)])
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Constant(value=str(value)):
            yield ast.Constant(value + "x")
        case ast.JoinedStr(values=values):
            yield having(values=[*values, ast.Constant("x")])
        case ast.Name(id=name) if name in OPPOSITES:
            yield having(id=OPPOSITES[name])
        case ast.Call(args=args, keywords=keywords):
            if len(args) > 1:
                yield having(args=[*args[:-2], args[-1], args[-2]])
            yield from (having(keywords=[one for one in keywords if one is not gone]) for gone in keywords)
    if isinstance(node, ast.BoolOp):
        yield from node.values
