"""Measure how near each comparison in the user's code comes to going the other way.

Any stream on each side of `total >= 5000` covers its branches, but only the nearest show that the limit
has moved. Operands are read from the frame before their line runs. None of the user's code is called
for that, so an operand that is a call or a property goes unmeasured.
"""

import ast
import operator
from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache
from inspect import getattr_static
from itertools import combinations, pairwise
from pathlib import Path
from types import FrameType, MemberDescriptorType
from typing import Any

# A file and a line, which way each comparison there went, and which of them is measured.
Boundary = tuple[str, int, tuple[int | None, ...], int]
_Read = Callable[[FrameType], Any]

_QUANTITIES = frozenset({int, float, Decimal, date, datetime, timedelta})
_SIZED = frozenset({str, bytes, list, tuple, set, frozenset, dict})
_FIELDS = (MemberDescriptorType, type(vars(namedtuple("Row", "field"))["field"]))
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


class Margins:
    """Tell it of each line that is about to run."""

    def __init__(self) -> None:
        self._least: dict[Boundary, float] = {}
        self._pairs_in = cache(_pairs_by_line)

    def take(self) -> dict[Boundary, float]:
        """The least margin at each boundary since the last call."""
        taken, self._least = self._least, {}
        return taken

    def before_line(self, file: str, line: int, frame: FrameType) -> None:
        if not (pairs := self._pairs_in(file).get(line)):
            return
        gaps = [_gap(left, right, frame) for left, right in pairs]
        # One condition can hide another on its line, so each mix of their ways has boundaries of its own.
        ways = tuple(None if gap is None else (gap > 0) - (gap < 0) for gap in gaps)
        for index, gap in enumerate(gaps):
            if gap is not None and abs(gap) < self._least.get(at := (file, line, ways, index), float("inf")):
                self._least[at] = abs(gap)


def _gap(read_left: _Read, read_right: _Read, frame: FrameType) -> float | None:
    """The difference of two quantities. That of two texts is 0 or 1."""
    try:
        left, right = read_left(frame), read_right(frame)
        if type(left) is str is type(right):
            return float(left != right)
        gap = _quantity(left) - _quantity(right)
        return gap.total_seconds() if type(gap) is timedelta else float(gap)
    except (LookupError, AttributeError, TypeError, ValueError, ArithmeticError):
        return None


def _pairs_by_line(file: str) -> dict[int, list[tuple[_Read, _Read]]]:
    """The operands of all comparisons, on each line that compares sizes or calls `min` or `max`."""
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return {}
    pairs, ordering = defaultdict(list), set()
    for node in ast.walk(tree):
        for left, right, is_ordering in _compared(node):
            pairs[left.lineno].append((_reader(left), _reader(right)))
            if is_ordering:
                ordering.add(left.lineno)
    return {line: pairs[line] for line in ordering}


def _compared(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr, bool]]:
    match node:
        case ast.Compare(left, ops, others):
            for op, pair in zip(ops, pairwise([left, *others]), strict=True):
                yield *pair, isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE)
        case ast.Call(ast.Name("min" | "max"), args):
            yield from ((*pair, True) for pair in combinations(args, 2))


def _reader(node: ast.expr) -> _Read:
    match node:
        case ast.Constant(value):
            return lambda _: value
        case ast.Name(name):
            return lambda frame: own[name] if name in (own := frame.f_locals) else frame.f_globals[name]
        case ast.Attribute(owner, name):
            return _applied(lambda value: _attribute(value, name), owner)
        case ast.Subscript(owner, key) | ast.Call(ast.Attribute(owner, "get"), [key, *_]):
            return _applied(_member, owner, key)
        case ast.Call(ast.Name("len"), [sized]):
            return _applied(lambda value: len(value) if type(value) in _SIZED else None, sized)
        case ast.UnaryOp(ast.USub(), operand):
            return _applied(lambda value: -_quantity(value), operand)
        case ast.BinOp(left, op, right) if calculate := _ARITHMETIC.get(type(op)):
            return _applied(lambda *values: calculate(*map(_quantity, values)), left, right)
    return lambda _: None


def _applied(function: Callable[..., Any], *operands: ast.expr) -> _Read:
    reads = [_reader(operand) for operand in operands]
    return lambda frame: function(*[read(frame) for read in reads])


def _quantity(value: Any) -> Any:
    if type(value) not in _QUANTITIES:
        raise TypeError
    return value


def _attribute(owner: object, name: str) -> Any:
    found = getattr_static(owner, name)
    return found.__get__(owner) if type(found) in _FIELDS else found


def _member(owner: Any, key: Any) -> Any:
    if type(key) not in (str, int):
        return None
    # Indexing would add to a defaultdict.
    return owner[key] if type(owner) in (list, tuple) else dict.get(owner, key)
