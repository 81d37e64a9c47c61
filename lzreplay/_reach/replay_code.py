"""Work out the replay code: what a replay entered, what a driver declares, and all that those could use.

What code could use is read from its text, so a function that is found only by a computed name may be missed.
"""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from itertools import product
from pathlib import Path

from lzreplay._base.imports import imported_closure
from lzreplay._reach.outline import Definition, Outline, Site, Token, root_name
from lzreplay._reach.reach import Reach

# On an object of unknown class, `add` or `update` is a container's far more often than the user's.
_OF_BUILTINS = frozenset(name for kind in (dict, list, set, str) for name in dir(kind))
_PROPERTIES = frozenset(["property", "cached_property", "setter"])
_PLAIN_DECORATORS = _PROPERTIES | {"staticmethod", "classmethod", "cache", "lru_cache", "singledispatch"}
_FILLING = frozenset(["append", "add", "setdefault", "update", "insert", "extend"])
# A definition, and whether it is reached only by running it as a module is imported.
_Visit = tuple[Definition, bool]


class ReplayCode:
    """`files` finds the files that others import. The outlines that are `known` are not read again."""

    def __init__(
        self,
        reach: Reach,
        files: Callable[..., Iterable[Path]] = imported_closure,
        known: Iterable[Outline] = (),
    ) -> None:
        real = cache(lambda file: Path(os.path.realpath(file)))
        self._entered = {(real(file), line, name) for file, line, name in reach.trace.functions}
        self._lines = {(real(file), line) for file, line in reach.trace.lines}
        self._traced_files = {file for file, _ in self._lines}
        self._starts = {(real(one.file), one.first_line) for one in reach.code}
        self._files, self._known = files, {real(one.path): one for one in known}
        self._real = real
        self._uses = cache(lambda definition: list(self._find_uses(definition)))

    def has_run(self, definition: Definition, site: Site) -> bool:
        """For a variable or a class, this is whether a line that uses it has run."""
        if not site.function:
            return (definition, False) in self._used
        file = self._real(definition.outline.path)
        # In a file whose lines were not traced, any line of a function that was entered may have run.
        is_any_line = not site.lines or file not in self._traced_files
        has_line = is_any_line or any((file, line) in self._lines for line in site.lines)
        return has_line and (file, *site.function) in self._entered

    def holds(self, definition: Definition, site: Site) -> bool:
        """Whether this is replay code. A lambda may be, though the function that makes it is not.

        Imports are not traced. So a function that only they run counts if its result went unused.
        """
        if (site.function and self.has_run(definition, site)) or (definition, False) in self._usable:
            return True
        return (definition, True) in self._usable and self._used.isdisjoint(
            product([definition], (False, True))
        )

    @property
    def functions(self) -> list[Definition]:
        return [one for one, at_import in self._usable if one.is_function and not at_import]

    @cached_property
    def _usable(self) -> set[_Visit]:
        starts = (one for one in self._all if (self._real(one.outline.path), one.first_line) in self._starts)
        declared = [one for one in starts if not one.is_class]
        classes = [one.owner for one in declared if one.owner and one.owner.is_class]
        roots = [(one, False) for one in (*declared, *filter(self._is_entered, self._all))]
        return _spread([*roots, *((one, True) for one in classes)], self._could_use)

    @cached_property
    def _used(self) -> set[_Visit]:
        """The variables and classes that the lines which ran have used, at first hand or through others."""

        def onward(one: Definition, at_import: bool) -> Iterator[_Visit]:
            if one.is_class:
                yield from ((member, False) for member in one.members if type(member.node) is ast.AnnAssign)
            if one.owner and one.owner.is_class and (not one.is_function or self._is_entered(one)):
                yield one.owner, False
            for other, token in self._uses(one):
                is_imported = not token.site.function or at_import
                if is_imported or self.has_run(one, token.site):
                    yield other, is_imported and other.is_function and _is_called(token)

        return _spread(((one, False) for one in self._all if self._is_entered(one)), onward)

    @cached_property
    def _all(self) -> list[Definition]:
        files = self._files(*{file for file, *_ in (*self._entered, *self._starts)})
        outlines = (self._known.get(file) or Outline(file) for file in set(map(self._real, files)))
        return [definition for outline in outlines for definition in outline.definitions]

    @cached_property
    def _by_name(self) -> dict[str, list[Definition]]:
        named = defaultdict(list)
        for one in self._all:
            named[one.name].append(one)
        return named

    @cached_property
    def _modules(self) -> set[str]:
        return {part for one in self._all for part in one.outline.path.with_suffix("").parts}

    @cached_property
    def _by_decorator(self) -> dict[str | None, list[Definition]]:
        decorated = defaultdict(list)
        for one in self._all:
            for decorator in one.decorators:
                decorated[root_name(decorator)].append(one)
        return decorated

    def _is_entered(self, one: Definition) -> bool:
        return (self._real(one.outline.path), one.first_line, one.name) in self._entered

    def _could_use(self, one: Definition, at_import: bool) -> Iterator[_Visit]:
        for other, token in self._uses(one):
            is_decorator = any(token.node in ast.walk(each) for each in one.decorators)
            is_imported = at_import or is_decorator or not token.site.function
            if other.is_function and (_is_called(token) or token.node in one.decorators):
                yield other, is_imported
            # Another decorator hands the function to a framework, which runs it elsewhere, as an activity.
            elif not other.is_function or _PLAIN_DECORATORS.issuperset(_decorator_names(other)):
                yield other, False
        for member in one.members:
            if one.is_function:
                yield member, at_import and any(self._calls(one, member))
            # An object that only holds declared code, such as a transcoding, is made before any replay.
            elif _is_run_unasked(member) and not (at_import and member.name == "__init__"):
                yield member, False
        if not at_import:
            yield from ((other, False) for other in self._registered_with(one))

    def _calls(self, one: Definition, member: Definition) -> Iterator[bool]:
        return (_is_called(token) for other, token in self._uses(one) if other is member)

    def _registered_with(self, one: Definition) -> Iterator[Definition]:
        """The functions that `@one.register` takes, or that a decorator of the user's stores in `one`."""
        if one.is_function and any(name.startswith("singledispatch") for name in _decorator_names(one)):
            yield from self._by_decorator[one.name]
        elif not one.is_function and not one.is_class:
            for other in self._all:
                if other.outline is one.outline and other.name in self._by_decorator and _fills(other, one):
                    yield from self._by_decorator[other.name]

    def _find_uses(self, user: Definition) -> Iterator[tuple[Definition, Token]]:
        tokens = [token for statement in user.statements for token in statement.tokens]
        own = {one.node.arg for one in tokens if isinstance(one.node, ast.arg)}
        if user.is_function:
            own |= {one.node.id for one in tokens if isinstance(one.node, ast.Name) and _is_stored(one.node)}
        called = {one.node.id for one in tokens if isinstance(one.node, ast.Name) and _is_called(one)}
        for token in tokens:
            match token.node:
                case ast.Name(name) if name not in own:
                    found = self._named(name, user)
                case ast.Attribute(holder, name, ast.Load()):
                    found = self._members(holder, name, user, is_called=_is_called(token))
                case ast.Call(ast.Name("getattr"), [holder, name, *_]):
                    given_to = getattr(token.parent, "targets", [getattr(token.parent, "target", None)])
                    is_called = _is_called(token) or any(getattr(one, "id", 0) in called for one in given_to)
                    found = self._chosen_by(holder, name, user, is_called=is_called)
                case _:
                    continue
            yield from ((other, token) for other in found)

    def _named(self, name: str, user: Definition) -> list[Definition]:
        scope: Definition | None = user
        while scope:
            is_seen = scope.is_function or (scope is user.owner and not user.is_function)
            if is_seen and (found := [one for one in scope.members if one.name == name]):
                return found
            scope = scope.owner
        if name in user.outline.imports:
            return self._imported(user.outline.imports[name])
        found = [one for one in self._by_name[name] if not one.owner]
        here = [one for one in found if one.outline is user.outline]
        return here or (found if "*" in user.outline.imports else [])

    def _imported(self, parts: list[str]) -> list[Definition]:
        """A package may pass on a name that one of its modules defines."""
        *modules, name = parts
        found = [one for one in self._by_name[name] if not one.owner and self._modules.issuperset(modules)]
        return [one for one in found if one.outline.path.stem in modules[-1:]] or found

    def _members(self, holder: ast.expr, name: str, user: Definition, *, is_called: bool) -> list[Definition]:
        members = [one for one in self._by_name[name] if one.owner and one.owner.is_class]
        if classes := self._classes_of(holder, user):
            return [one for one in members if one.owner in classes]
        root, *rest = ast.unparse(holder).split(".")
        if root in user.outline.imports and not self._named(root, user):
            parts = [*user.outline.imports[root], *rest]
            if not self._modules.intersection(parts[:1]):
                return []
            if self._modules.issuperset(parts):
                return self._imported([*parts, name])
        if name in _OF_BUILTINS:
            return []
        methods = [one for one in members if one.is_function and not self._is_a_librarys(one)]
        values = [one for one in members if getattr(one.node, "value", None)]
        return [*values, *(one for one in methods if is_called or _is_property(one))]

    def _is_a_librarys(self, function: Definition) -> bool:
        """Whether a library's decorator has taken it."""
        unusual = (one for one in function.decorators if _last_name(one) not in _PLAIN_DECORATORS)
        return not all(self._by_name[_last_name(one)] for one in unusual)

    def _chosen_by(
        self, holder: ast.expr, name: ast.expr, user: Definition, *, is_called: bool
    ) -> list[Definition]:
        """The members that `getattr(self, "on_" + kind)` may give. A name with no fixed part may be any."""
        parts = list(_fixed_parts(name))
        members = [member for one in self._classes_of(holder, user) for member in one.members]
        fitting = [one for one in members if all(part in one.name for part in parts)]
        return [one for one in fitting if parts or (is_called and one.is_function)]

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
            case _:
                return set()
        starts = [(one, False) for one in classes]
        return {one for one, _ in _spread(starts, self._bases) | _spread(starts, self._heirs)}

    def _bases(self, cls: Definition, _: bool) -> Iterator[_Visit]:
        return ((one, False) for name in _base_names(cls) for one in self._by_name[name] if one.is_class)

    def _heirs(self, cls: Definition, _: bool) -> Iterator[_Visit]:
        return ((one, False) for one in self._by_base[cls.name])

    @cached_property
    def _by_base(self) -> dict[str, list[Definition]]:
        heirs = defaultdict(list)
        for one in self._all:
            for name in _base_names(one):
                heirs[name].append(one)
        return heirs


def _spread(starts: Iterable[_Visit], onward: Callable[[Definition, bool], Iterable[_Visit]]) -> set[_Visit]:
    seen = set(pending := list(starts))
    while pending:
        found = set(onward(*pending.pop())) - seen
        seen |= found
        pending += found
    return seen


def _last_name(node: ast.AST) -> str:
    """The `b` of `a.b[0](c)`."""
    while isinstance(node, ast.Call | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "attr", None) or getattr(node, "id", "")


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
    return list(map(_last_name, one.node.bases)) if one.is_class else []


def _decorator_names(one: Definition) -> list[str]:
    return list(map(_last_name, one.decorators))


def _is_called(token: Token) -> bool:
    return isinstance(token.parent, ast.Call) and token.parent.func is token.node


def _is_stored(node: ast.Name | ast.Subscript) -> bool:
    return isinstance(node.ctx, ast.Store)


def _is_property(one: Definition) -> bool:
    return not _PROPERTIES.isdisjoint(_decorator_names(one))


def _is_run_unasked(member: Definition) -> bool:
    """Whether having an instance is enough: a field, a special method, or a property that is compared."""
    if member.name.startswith("__"):
        return member.is_function and member.name not in ("__repr__", "__str__", "__init_subclass__")
    return type(member.node) is ast.AnnAssign or (_is_property(member) and not member.name.startswith("_"))


def _fills(function: Definition, variable: Definition) -> bool:
    return any(
        root_name(node) == variable.name
        for node in ast.walk(function.node)
        if (isinstance(node, ast.Subscript) and _is_stored(node))
        or (isinstance(node, ast.Call) and _last_name(node) in _FILLING)
    )
