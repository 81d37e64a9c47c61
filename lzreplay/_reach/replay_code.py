"""Work out the replay code: what a replay entered, what a driver declares, and all that those could use.

Whatever shapes a class that they could build is part of it, since a library may read or call that unasked.
"""

import ast
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from lzreplay._base.imports import imported_closure
from lzreplay._reach.outline import (
    DECORATORS,
    PARAMETERS,
    RESULT,
    Definition,
    Outline,
    Site,
    Token,
    is_within,
    last_name,
    lines_of,
    root_name,
)
from lzreplay._reach.reach import Reach
from lzreplay._reach.uses import PLAIN_DECORATORS, Use, Uses, decorator_names, is_called, is_property, spread

# A definition, and whether it is used only in passing: a function that runs as a module is imported, or a
# class that holds replay code but is not built by it.
_Visit = tuple[Definition, bool]
_ENUMS = ("Enum", "Flag", "Choices")
_NOT_OF_REPLAY = ("__repr__", "__str__", "__init_subclass__")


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
        self._spans = defaultdict(list)
        for file, span in reach.trace.spans:
            self._spans[real(file), span[0][0]].append(span)
        self._traced_files = {file for file, _ in self._lines}
        self._starts = {(real(one.file), one.first_line) for one in reach.code}
        self._handlers = {(real(one.file), one.first_line) for one in reach.handlers}
        self._classes = {(real(file), name): used for (file, name), used in reach.classes.items()}
        self._files, self._known = files, {real(one.path): one for one in known}
        self._real = real

    def has_run(self, definition: Definition, site: Site) -> bool | None:
        """For a variable or a class, this is whether it was used. None says that it cannot be known."""
        if site.default_of and self._has_run(definition, site):
            return self._has_taken_default(definition, site.default_of)
        if tables := self._tables_built_at(definition, site):
            return _best({self._has_read(table, site.entry) for table in tables})
        if site.function:
            return self._classes.get(self._place(definition), self._has_run(definition, site))
        if (definition, False) in self._used:
            return self._has_read(definition, site.entry) if site.entry else True
        if definition.is_class:
            return (definition, True) in self._used and not self.is_declared(definition)
        return None if self._is_enum(owner := definition.owner) and (owner, False) in self._used else False

    def holds(self, definition: Definition, site: Site) -> bool:
        """Whether this is replay code. A lambda may be, though the function that makes it is not.

        Imports are not traced. So a function that only they run counts if its result went unused,
        and otherwise only for the entries of a table that it builds.
        """
        if (site.function and self._is_entered_at(definition, site)) or (definition, False) in self._usable:
            return True
        if self.is_declared(definition) or self._tables_built_at(definition, site):
            return True
        is_used = (definition, False) in self._used or (definition, True) in self._used
        return (definition, True) in self._usable and (definition.is_class or not is_used)

    def misses_a_use(self, one: Definition, names: Collection[str], *, is_moved: bool) -> bool:
        """Whether code that did not run would miss a name. Of the known files, only these `names` are left.

        After a move only `module.name` would, since an import that was left behind fails at once.
        """
        head = one.statements[0].tokens[0].site
        if one.is_function and not is_moved and self.holds(one, head) and not self.has_run(one, head):
            return True
        return any(
            use.used is one and not self._has_run(user, use.token.site)
            for user in self.functions
            if one.name in names or self._real(user.outline.path) not in self._known
            for use in self._uses.of(user)
            if use.certainty in ("named", "guessed")
            if not is_moved or isinstance(use.token.node, ast.Attribute)
        )

    def is_declared(self, one: Definition) -> bool:
        """Whether a driver reads stored events with this class or attribute, and says if it did."""
        return self._place(one) in self._classes

    @property
    def functions(self) -> list[Definition]:
        return [one for one, in_passing in self._usable if one.is_function and not in_passing]

    @cached_property
    def _uses(self) -> Uses:
        files = self._files(*{file for file, *_ in (*self._entered, *self._starts, *self._classes)})
        return Uses(self._known.get(file) or Outline(file) for file in set(map(self._real, files)))

    @cached_property
    def _usable(self) -> set[_Visit]:
        every = self._uses.definitions
        functions = [one for one in every if self._is_entered(one) or self._start(one) in self._starts]
        classes = [one.owner for one in functions if one.owner and one.owner.is_class]
        classes += [one for one in every if one.is_class and self.is_declared(one)]
        return _settle(
            [*((one, False) for one in functions), *((one, True) for one in classes)], self._could_use
        )

    @cached_property
    def _used(self) -> set[_Visit]:
        """The variables and classes that the lines which ran have used, at first hand or through others."""
        every = self._uses.definitions
        starts = (one for one in every if self._is_entered(one) or self._classes.get(self._place(one)))
        return _settle([(one, False) for one in starts], self._did_use)

    def _could_use(self, classes: set[Definition], visit: _Visit) -> Iterator[_Visit]:
        one, in_passing = visit
        for other, token, certainty in self._uses.of(one):
            if (certainty == "any" and other.owner not in classes) or _is_a_wrapper(one, other):
                continue
            is_decorator = any(token.node in ast.walk(each) for each in one.decorators)
            is_imported = in_passing or is_decorator or not token.site.function
            if other.is_class and _is_only_a_holder(one, token):
                if any(
                    each.is_variable and each.name == getattr(token.parent, "attr", 0)
                    for each in other.members
                ):
                    yield other, True
            elif other.is_function and (is_called(token) or token.node in one.decorators):
                yield other, is_imported
            elif not other.is_function or PLAIN_DECORATORS.issuperset(decorator_names(other)):
                yield other, False
            elif self._uses.library_decorators(other):
                # A framework runs it elsewhere, as it does an activity.
                yield from ((member, False) for member in _interface(other))
            elif certainty != "named":
                yield other, False
        for member in one.members:
            if member.is_annotation:
                if member.name == PARAMETERS and self._has_typed_parameters(one):
                    yield member, False
            elif one.is_function:
                calls = (is_called(use.token) for use in self._uses.of(one) if use.used is member)
                yield member, in_passing and any(calls)
            elif self._shapes(member, one, in_passing):
                yield member, False
        if not in_passing:
            yield from ((other, False) for other in self._uses.registered_with(one))

    def _did_use(self, classes: set[Definition], visit: _Visit) -> Iterator[_Visit]:
        one, in_passing = visit
        if one.is_class and not in_passing and not self._is_enum(one):
            shaping = (each for each in one.members if each.is_variable and self._shapes(each, one, False))
            yield from ((member, False) for member in shaping if not self.is_declared(member))
        if one.owner and one.owner.is_class and (one.is_variable or self._is_entered(one)):
            yield one.owner, one.is_variable
        read = [member for member in one.members if member.name == PARAMETERS and self._is_entered(one)]
        yield from self._usable.intersection((member, False) for member in [*read, *_interface(one)])
        for other, token, certainty in self._uses.of(one):
            is_imported = not token.site.function or in_passing
            if not (is_imported or self._has_run(one, token.site)):
                continue
            if (name := token.site.default_of) and self._has_taken_default(one, name) is False:
                continue
            if other.is_function:
                yield other, is_imported and is_called(token)
            elif other.is_class and certainty == "named":
                may_be_built = not (
                    self.is_declared(other) or _is_only_a_holder(one, token) or self._tests(one, token)
                )
                yield other, not (is_called(token) or may_be_built)
            elif certainty == "named" or (certainty == "guessed" and other.owner in classes):
                yield other, False

    def _shapes(self, member: Definition, cls: Definition, in_passing: bool) -> bool:
        """Whether Python or a library may use the member, though none of the user's code names it."""
        if member.is_variable:
            if self._is_enum(cls):
                return not in_passing
            is_for_a_library = self._uses.library_bases(cls) and member not in self._named_members
            return member.is_field or member.name.startswith("__") or bool(is_for_a_library)
        if member.is_class:
            return member.name in ("Config", "Meta")
        if member.name == "__init__":
            # An object that only holds declared code, such as a transcoding, is made before any replay.
            return not in_passing
        if member.name[0] == member.name[-1] == "_" != member.name or member.name.endswith("post_init"):
            return member.name not in _NOT_OF_REPLAY
        if is_property(member):
            return not member.name.startswith("_")
        return (not in_passing or self.is_declared(cls)) and self._is_a_hook(member, cls)

    def _is_a_hook(self, method: Definition, cls: Definition) -> bool:
        """Whether a class with fields hands the method to a library, as it does a validator."""
        members = [member for one in self._uses.lineage(cls) for member in one.members]
        has_fields = any(one.is_like_a_field for one in members)
        methods = {one.name for one in members if one.is_function}
        roots = {root_name(one) for one in self._uses.library_decorators(method)} - methods
        packages = (method.outline.origin_of(root)[:1] for root in roots)
        return has_fields and any(map(sys.stdlib_module_names.isdisjoint, packages))

    @cached_property
    def _named_members(self) -> set[Definition]:
        """The attributes that methods of their own class name, which are then followed like any constant."""
        usable = [one for one in self._uses.definitions if one.is_function and one.owner]
        named = {use.used for one in usable for use in self._uses.of(one) if use.certainty == "named"}
        return {one for one in named if not self.is_declared(one)}

    def _has_typed_parameters(self, function: Definition) -> bool:
        """Whether a library may pick or decode its arguments by their annotations."""
        return self._start(function) in self._handlers or bool(self._uses.library_decorators(function))

    def _is_enum(self, cls: Definition | None) -> bool:
        return bool(cls and any(name.endswith(_ENUMS) for name in self._uses.library_bases(cls)))

    def _tests(self, user: Definition, token: Token) -> bool:
        """Whether a class is named only to ask if something is one."""
        parent = token.parent
        while isinstance(parent, ast.Tuple | ast.BinOp):
            parent = user.outline.parents.get(parent)
        if isinstance(parent, ast.Call):
            return last_name(parent) in ("isinstance", "issubclass")
        return isinstance(parent, ast.MatchClass | ast.Compare | ast.ExceptHandler | ast.Dict)

    def _has_read(self, table: Definition, entry: Sequence[tuple[str, bool]]) -> bool | None:
        """Whether a line that ran has read one entry of a table. A computed key may or may not pick it."""
        answers = {
            _reads(use, entry, user.outline)
            for user, in_passing in self._used
            for use in self._uses.of(user)
            if use.used is table and (user.name, user.owner) != (table.name, table.owner)
            if in_passing or not use.token.site.function or self._has_run(user, use.token.site)
        }
        # With no such line, a library has used it.
        return _best(answers or {True})

    def _tables_built_at(self, function: Definition, site: Site) -> list[Definition]:
        """The variables in use that got their value on import from the function that has this entry."""
        if not (site.entry and site.function) or self._is_entered(function):
            return []
        return [user for user, _ in self._calls[function] if user.is_variable and (user, False) in self._used]

    def _has_taken_default(self, function: Definition, parameter: str) -> bool | None:
        """Whether a call that ran left the argument out. With no such call, a library has made one."""
        owner, arguments = function.owner, function.node.args
        is_method = bool(owner and owner.is_class) and "staticmethod" not in decorator_names(function)
        places = [one.arg for one in arguments.posonlyargs + arguments.args][int(is_method) :]
        calls = self._calls[function] + (self._calls[owner] if owner and function.name == "__init__" else [])
        ran = (token.parent for user, token in calls if self._has_run(user, token.site))
        return _best({_omits(call, parameter, places) for call in ran} or {None})

    @cached_property
    def _calls(self) -> dict[Definition, list[tuple[Definition, Token]]]:
        """For each function and class, where replay code calls it."""
        calls = defaultdict(list)
        for user in {one for one, _ in self._usable}:
            for use in self._uses.of(user):
                if is_called(use.token):
                    calls[use.used].append((user, use.token))
        return calls

    def _has_run(self, definition: Definition, site: Site) -> bool:
        file = self._real(definition.outline.path)
        # In a file whose lines were not traced, any line of a function that was entered may have run.
        is_any_line = not site.lines or file not in self._traced_files
        has_line = is_any_line or any((file, line) in self._lines for line in site.lines)
        # The same goes for the parts of a line.
        spans = [one for line in lines_of(site.span) for one in self._spans[file, line]] if site.span else []
        has_part = not site.span or not spans or any(is_within(one, site.span) for one in spans)
        return has_line and has_part and self._is_entered_at(definition, site)

    def _is_entered_at(self, definition: Definition, site: Site) -> bool:
        return (self._real(definition.outline.path), *(site.function or ())) in self._entered

    def _is_entered(self, one: Definition) -> bool:
        return one.is_function and (self._real(one.outline.path), one.first_line, one.name) in self._entered

    def _start(self, one: Definition) -> tuple[Path, int] | None:
        is_code = one.is_function or (
            one.is_variable and isinstance(getattr(one.node, "value", 0), ast.Lambda)
        )
        return (self._real(one.outline.path), one.first_line) if is_code else None

    def _place(self, one: Definition) -> tuple[Path, str]:
        return self._real(one.outline.path), one.qualified_name


def _settle(
    starts: list[_Visit], onward: Callable[[set[Definition], _Visit], Iterable[_Visit]]
) -> set[_Visit]:
    """Spread until no more classes are found, since a guess at a member counts only if its class is."""
    classes: set[Definition] = set()
    while True:
        visits = spread(starts, partial(onward, classes))
        if (found := {one for one, _ in visits if one.is_class}) == classes:
            return visits
        classes = found


def _best(answers: Collection[bool | None]) -> bool | None:
    return True if True in answers else None if None in answers else False


def _interface(function: Definition) -> list[Definition]:
    """What a framework reads of a function that it is handed: the type of its result, and what names it."""
    beside = function.owner.members if function.owner and function.owner.is_class else []
    members = [*function.members, *beside] if function.is_function else []
    return [one for one in members if one.name in (RESULT, DECORATORS)]


def _is_a_wrapper(user: Definition, used: Definition) -> bool:
    """Whether it is a decorator of the user's, which runs only where the function that it wraps does."""
    return user.name == DECORATORS and used.name in map(last_name, user.node.elts)


def _omits(call: Any, parameter: str, places: Sequence[str]) -> bool | None:
    keywords = {one.arg for one in call.keywords}
    if None in keywords or any(isinstance(one, ast.Starred) for one in call.args):
        return None
    return parameter not in keywords.union(places[: len(call.args)])


def _is_only_a_holder(user: Definition, token: Token) -> bool:
    """As the class is in `Order.Paid` or `Activities.charge`, but not in `Order.parse(text)`."""
    if not isinstance(attribute := token.parent, ast.Attribute):
        return False
    return getattr(user.outline.parents.get(attribute), "func", None) is not attribute


def _reads(use: Use, entry: Sequence[tuple[str, bool]], outline: Outline) -> bool | None:
    node = use.token.node
    lookup: ast.AST
    for wanted, is_of_a_dict in entry:
        parent = outline.parents.get(node)
        call = outline.parents.get(parent) if parent else None
        match parent, call:
            case (ast.Subscript(holder, key) as lookup, _) if holder is node:
                node = lookup
            case (ast.Attribute(attr="get"), ast.Call(args=[key, *_]) as lookup):
                node = lookup
            case (ast.Attribute(attr="items" | "values") | ast.For() | ast.comprehension(), _):
                loop = outline.parents.get(call) if isinstance(call, ast.Call) else parent
                within = ast.walk(loop) if isinstance(loop, ast.For) and wanted != "0" else ()
                return None if any(isinstance(one, ast.Return | ast.Break) for one in within) else True
            case _:
                return None if is_of_a_dict else True
        if ast.unparse(key) != wanted:
            return False if isinstance(key, ast.Constant) and wanted[-1] in "'0123456789" else None
    return True
