"""Read from the text of some files which definitions each definition may use."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple, TypeVar

from lzreplay._reach.outline import (
    PARAMETERS,
    RESULT,
    Definition,
    Import,
    Outline,
    Token,
    last_name,
    root_name,
)

PROPERTIES = frozenset(["property", "cached_property", "setter", "deleter"])
PLAIN_DECORATORS = PROPERTIES | {"staticmethod", "classmethod", "cache", "lru_cache", "singledispatch"}
# On an object of unknown class, `add` or `update` is a container's far more often than the user's.
_OF_BUILTINS = frozenset(name for kind in (dict, list, set, str) for name in dir(kind))
_FILLING = frozenset(["append", "add", "setdefault", "update", "insert", "extend"])
_Item = TypeVar("_Item")
# `guessed` is a member of that name, for an object of unknown class. `computed` is one that a name made
# at run time may pick, and `any` is both at once.
Certainty = Literal["named", "guessed", "computed", "any"]


class Use(NamedTuple):
    used: Definition
    token: Token
    certainty: Certainty


class Uses:
    def __init__(self, outlines: Iterable[Outline]) -> None:
        outlines = list(outlines)
        self.definitions = [one for outline in outlines for one in outline.definitions]
        self._by_name = _grouped(self.definitions, lambda one: [one.name])
        self._by_base = _grouped(self.definitions, _base_names)
        self._by_decorator = _grouped(self.definitions, lambda one: map(root_name, one.decorators))
        self._by_module = _grouped(outlines, lambda one: [one.module])
        self._modules = {part for one in outlines for part in one.path.with_suffix("").parts}
        self.of = cache(lambda definition: list(self._find(definition)))

    def registered_with(self, one: Definition) -> Iterator[Definition]:
        """The functions that `@one.register` takes, or that a decorator of the user's stores in `one`."""
        if one.is_function and any(name.startswith("singledispatch") for name in decorator_names(one)):
            yield from self._by_decorator[one.name]
        elif one.is_variable:
            for other in one.outline.definitions:
                if self._by_decorator.get(other.name) and _fills(other, one):
                    yield from self._by_decorator[other.name]

    def library_decorators(self, function: Definition) -> list[ast.expr]:
        """Those that hand the function to a library."""
        unusual = (one for one in function.decorators if last_name(one) not in PLAIN_DECORATORS)
        return [
            one for one in unusual if not self._by_name[last_name(one)] or self._is_foreign(one, function)
        ]

    def lineage(self, cls: Definition) -> set[Definition]:
        """The class and those of the user's that it inherits from."""
        return spread([cls], self._bases)

    def library_bases(self, cls: Definition) -> set[str]:
        return {name for one in self.lineage(cls) for name in _base_names(one) if not self._by_name[name]}

    def _is_foreign(self, node: ast.expr, user: Definition) -> bool:
        """Whether it is imported from a library, as `workflow.run` is though the user has a `run` too."""
        return not self._modules.issuperset(user.outline.origin_of(root_name(node))[:1])

    def _find(self, user: Definition) -> Iterator[Use]:
        tokens = [token for statement in user.statements for token in statement.tokens]
        own = {one.node.arg for one in tokens if isinstance(one.node, ast.arg)}
        if user.is_function:
            own |= {one.node.id for one in tokens if isinstance(one.node, ast.Name) and _is_stored(one.node)}
        called = {one.node.id for one in tokens if isinstance(one.node, ast.Name) and is_called(one)}
        for token in tokens:
            certainty: Certainty = "named"
            match token.node:
                case ast.Name(name) if name not in own:
                    found = self._named(name, user)
                case ast.Constant(str(text)) if _annotates(token, user):
                    found = [one for name in re.findall(r"\w+", text) for one in self._named(name, user)]
                case ast.Attribute(holder, name, context):
                    found, certainty = self._members(holder, name, user, is_called=is_called(token))
                    if not isinstance(context, ast.Load):
                        found = list(filter(is_property, found))
                case ast.Call(ast.Name("getattr"), [holder, ast.Constant(str(name)), *_]):
                    found, certainty = self._members(holder, name, user, is_called=True)
                case (
                    ast.Call(ast.Name("getattr"), [holder, key, *_])
                    | ast.Subscript(ast.Call(ast.Name("globals" | "vars")) as holder, key)
                    | ast.Call(
                        ast.Attribute(ast.Call(ast.Name("globals" | "vars")) as holder, "get"), [key, *_]
                    )
                ):
                    given_to = getattr(token.parent, "targets", [getattr(token.parent, "target", None)])
                    calls = is_called(token) or any(getattr(one, "id", 0) in called for one in given_to)
                    found, certainty = self._chosen_by(holder, key, user, is_called=calls)
                case _:
                    continue
            yield from (Use(other, token, certainty) for other in found)

    def _named(self, name: str, user: Definition) -> list[Definition]:
        """What a name stands for, with each import on the way there."""
        scope: Definition | None = user
        # An annotation is evaluated beside its function.
        user = user.owner if user.is_annotation and user.owner else user
        while scope:
            is_seen = scope.is_function or (scope is user.owner and not user.is_function)
            if is_seen and (found := [one for one in scope.members if one.name == name]):
                return found
            scope = scope.owner
        imports = user.outline.imports
        if name in imports:
            return [*imports[name], *(each for one in imports[name] for each in self._imported(one.origin))]
        found = [one for one in self._by_name[name] if not one.owner]
        here = [one for one in found if one.outline is user.outline]
        return here or ([*imports["*"], *found] if found and "*" in imports else [])

    def _imported(self, parts: list[str]) -> list[Definition]:
        """A package may pass on a name that one of its modules defines, even under another name."""
        found: list[Definition] = []
        for *modules, name in spread([tuple(parts)], self._passed_on):
            named = [
                one for one in self._by_name[name] if not one.owner and self._modules.issuperset(modules)
            ]
            found += [one for one in named if one.outline.module in modules[-1:]] or named
            found += self._imports_at([*modules, name])
        return found

    def _passed_on(self, parts: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        return (tuple(one.origin) for one in self._imports_at(parts))

    def _imports_at(self, parts: Sequence[str]) -> list[Import]:
        outlines = (one for module in parts[-2:-1] for one in self._by_module[module])
        return [one for outline in outlines for one in outline.imports.get(parts[-1], ())]

    def _module_of(self, holder: ast.expr, user: Definition) -> list[str]:
        """The full name of `holder`, if it is imported and is no definition of the user's."""
        root, *rest = ast.unparse(holder).split(".")
        is_module = all(isinstance(one, Import) for one in self._named(root, user))
        return [*origin, *rest] if is_module and (origin := user.outline.origin_of(root)) else []

    def _members(
        self, holder: ast.expr, name: str, user: Definition, *, is_called: bool
    ) -> tuple[list[Definition], Certainty]:
        members = [one for one in self._by_name[name] if one.owner and one.owner.is_class]
        if classes := self._classes_of(holder, user):
            return [one for one in members if one.owner in classes], "named"
        if parts := self._module_of(holder, user):
            if parts[0] not in self._modules:
                return [], "named"
            if self._modules.issuperset(parts):
                return self._imported([*parts, name]), "named"
        if name in _OF_BUILTINS:
            return [], "named"
        methods = [one for one in members if one.is_function and not self.library_decorators(one)]
        values = [one for one in members if getattr(one.node, "value", None)]
        return [*values, *(one for one in methods if is_called or is_property(one))], "guessed"

    def _chosen_by(
        self, holder: ast.expr, name: ast.expr, user: Definition, *, is_called: bool
    ) -> tuple[list[Definition], Certainty]:
        """What `getattr(holder, "on_" + kind)` may give. A name with no fixed part may be any."""
        parts = list(_fixed_parts(name))
        real = (one for one in self.definitions if not one.is_annotation)
        fitting = [one for one in real if all(part in one.name for part in parts)]
        match holder:
            case ast.Call(ast.Name("vars"), [inner]):
                holder = inner
        if ast.unparse(holder) in ("globals()", "sys.modules[__name__]"):
            return [one for one in fitting if not one.owner and one.outline is user.outline], "computed"
        if module := self._module_of(holder, user):
            outlines = self._by_module[module[-1]]
            names = {one.name for outline in outlines for one in outline.definitions if not one.owner}
            names.update(*(outline.imports for outline in outlines))
            offered = {one for each in names for one in self._imported([module[-1], each])}
            return [one for one in fitting if one in offered], "computed"
        fitting = [one for one in fitting if parts or (is_called and not one.is_variable)]
        if classes := self._classes_of(holder, user):
            return [one for one in fitting if one.owner in classes], "computed"
        # Had it meant its own class, it would have said `self`.
        own = self._classes_of(ast.Name("self"), user)
        return [one for one in fitting if one.owner and one.owner.is_class and one.owner not in own], "any"

    def _classes_of(self, holder: ast.expr, user: Definition) -> set[Definition]:
        """The user's classes that may give `holder` an attribute, if it is `self`, `super()` or a class."""
        match holder:
            case ast.Name("self" | "cls") | ast.Call(ast.Name("super" | "type")):
                owner = user.owner
                while owner and not owner.is_class:
                    owner = owner.owner
                classes = [owner] if owner else []
            case ast.Name(name):
                classes = [one for one in self._named(name, user) if one.is_class]
            case ast.Attribute(outer, name):
                classes = [
                    one for one in self._members(outer, name, user, is_called=False)[0] if one.is_class
                ]
            case _:
                return set()
        return spread(classes, self._bases) | spread(classes, lambda cls: self._by_base[cls.name])

    def _bases(self, cls: Definition) -> Iterator[Definition]:
        return (one for name in _base_names(cls) for one in self._by_name[name] if one.is_class)


def spread(starts: Iterable[_Item], onward: Callable[[_Item], Iterable[_Item]]) -> set[_Item]:
    """The starts, what they lead to, what that leads to, and so on."""
    seen = set(pending := list(starts))
    while pending:
        found = set(onward(pending.pop())) - seen
        seen |= found
        pending += found
    return seen


def decorator_names(one: Definition) -> list[str]:
    return list(map(last_name, one.decorators))


def is_called(token: Token) -> bool:
    return isinstance(token.parent, ast.Call) and token.parent.func is token.node


def is_property(one: Definition) -> bool:
    return not PROPERTIES.isdisjoint(decorator_names(one))


def _grouped(items: Iterable[_Item], keys: Callable[[_Item], Iterable[object]]) -> dict[object, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        for key in keys(item):
            groups[key].append(item)
    return groups


def _fixed_parts(text: ast.AST) -> Iterator[str]:
    """What is spelt out in a text that is made with `+`, `%`, `format` or as an f-string."""
    match text:
        case ast.Constant(str(template)):
            yield from filter(None, re.split(r"%s|{.*?}", template))
        case ast.JoinedStr() | ast.BinOp():
            for part in ast.iter_child_nodes(text):
                yield from _fixed_parts(part)
        case ast.Call(ast.Attribute(holder, "format")):
            yield from _fixed_parts(holder)


def _base_names(one: Definition) -> list[str]:
    return list(map(last_name, one.node.bases)) if one.is_class else []


def _annotates(token: Token, user: Definition) -> bool:
    is_of_a_field = user.is_field and token.node in ast.walk(user.node.annotation)
    return is_of_a_field or user.name in (PARAMETERS, RESULT)


def _is_stored(node: ast.Name | ast.Subscript) -> bool:
    return isinstance(node.ctx, ast.Store)


def _fills(function: Definition, variable: Definition) -> bool:
    return any(
        root_name(node) == variable.name
        for node in ast.walk(function.node)
        if (isinstance(node, ast.Subscript) and _is_stored(node))
        or (isinstance(node, ast.Call) and last_name(node) in _FILLING)
    )
