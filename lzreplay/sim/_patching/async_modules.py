"""Find the modules that use asyncio or anyio, and give them sets and tasks whose order replays."""

import ast
import re
import sys
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

from lzreplay._base.patches import set_for_now
from lzreplay.sim._scheduling.sets import SET
from lzreplay.sim._scheduling.tasks import REPLACEMENTS

_ASYNC_PACKAGES = ("asyncio", "_asyncio", "anyio")
_NEVER_PATCHED = ("lzreplay", "lzreplay_adapters", "_asyncio", "_pytest")
_PAIRS_BY_ID = {id(each): pair for pair in REPLACEMENTS for each in pair}
_MAY_ASK_IF_SET = re.compile(rb"\bis (not )?set\b(?! (to|by|in|on|when|as|up|for)\b|\.)")


class _ModulePatches(NamedTuple):
    """`factories` are where dataclasses keep a `default_factory=set`."""

    takes_set: bool
    names: list[str]
    factories: list[CellType]


_plans: weakref.WeakKeyDictionary[ModuleType, _ModulePatches | None] = weakref.WeakKeyDictionary()


class AsyncModules:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._seen: dict[str, object] = {}

    def patch_new(self) -> None:
        if self._seen == sys.modules:
            return
        seen, self._seen = self._seen, dict(sys.modules)
        for name, module in self._seen.items():
            if seen.get(name) is not module and type(module) is ModuleType:
                self._patch(name, module)

    def _patch(self, name: str, module: ModuleType) -> None:
        names = vars(module)
        if module in _plans:
            plan = _plans[module]
        else:
            plan = _plan(name, names)
            # A script that is still running has more to define.
            if name != "__main__":
                _plans[module] = plan
        if plan is None:
            return
        if plan.takes_set and "set" not in names:
            self._stack.callback(names.pop, "set", None)
            names["set"] = SET
        for alias in plan.names:
            if pair := _PAIRS_BY_ID.get(id(names.get(alias))):
                # A module that was imported during a run has taken the replacement.
                self._stack.callback(setattr, module, alias, pair[0])
                names[alias] = pair[1]
        for cell in plan.factories:
            set_for_now(self._stack, cell, "cell_contents", SET)


def _plan(name: str, names: dict[str, Any]) -> _ModulePatches | None:
    package, values = name.partition(".")[0], list(names.values())
    if package in _NEVER_PATCHED:
        return None
    # A WeakSet keeps its members in a set that this module makes.
    if name != "_weakrefset" and package not in _ASYNC_PACKAGES and not any(map(_is_async, values)):
        return None
    return _ModulePatches(
        takes_set=not _asks_if_set(names.get("__file__")),
        names=[alias for alias, value in list(names.items()) if id(value) in _PAIRS_BY_ID],
        factories=[cell for value in values for cell in _set_factories(value)],
    )


def _is_async(value: object) -> bool:
    # By `type`, since a lazy proxy would come to life if `isinstance` asked for its class.
    if type(value) is ModuleType:
        home = vars(value).get("__name__")
    elif issubclass(type(value), type | FunctionType):
        home = getattr(value, "__module__", None)
    else:
        return False
    return isinstance(home, str) and home.partition(".")[0] in _ASYNC_PACKAGES


def _set_factories(value: Any) -> list[CellType]:
    if not issubclass(type(value), type) or "__dataclass_fields__" not in vars(value):
        return []
    cells = getattr(vars(value).get("__init__"), "__closure__", None) or ()
    return [cell for cell in cells if cell != CellType() and cell.cell_contents is set]


def _asks_if_set(file: object) -> bool:
    """`type(value) is set` would be false of a stand-in, so such a module keeps the real class."""
    with suppress(OSError, SyntaxError, ValueError):
        if isinstance(file, str) and file.endswith(".py"):
            source = Path(file).read_bytes()
            return bool(_MAY_ASK_IF_SET.search(source)) and any(
                map(_is_identity_test, ast.walk(ast.parse(source)))
            )
    return False


def _is_identity_test(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) and any(
        isinstance(operator, ast.Is | ast.IsNot) and isinstance(right, ast.Name) and right.id == "set"
        for operator, right in zip(node.ops, node.comparators, strict=True)
    )
