"""Find the code that differs between two versions of some files, whatever its layout and its place."""

import ast
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from lzreplay._reach.outline import Definition, Import, Outline, Site, Statement, Token, last_name

_MOST_PAIRS = 250_000


@dataclass(frozen=True)
class Edit:
    """A changed line, and the `site` in `definition` that must run for the change to be tested.

    For something that was taken out, those are the old version's. If the whole line `is_deleted`,
    so are `file` and `line`. A class that `is_moved` differs only in its module or in what holds it.
    If a definition `has_lost_its_name`, what must run is the code that still uses that name.
    """

    file: str
    line: int
    definition: Definition
    site: Site
    is_in_old: bool = False
    is_deleted: bool = False
    is_moved: bool = False
    has_lost_its_name: bool = False


def edits_between(old: Mapping[str, Outline], new: Mapping[str, Outline]) -> list[Edit]:
    """Each side gives its outlines by the name of their file."""
    files = {outline: name for side in (old, new) for name, outline in side.items()}
    before, after = ([one for each in side.values() for one in each.definitions] for side in (old, new))
    pairs = _take_pairs(before, after, files)
    edits = [_edit(one, one.statements[0].tokens[0], files) for one in _swapped_imports(old, new)]
    gone, added = _statements_of(before), _statements_of(after)
    names = {one.qualified_name for each in new.values() for one in each.definitions}
    edits += _lost_names(old, new, dict(pairs), files)
    for was, now in pairs:
        if (files[was.outline], was.qualified_name) != (files[now.outline], now.qualified_name):
            head = _edit(now, now.statements[0].tokens[0], files)
            if now.is_class:
                edits.append(replace(head, is_moved=True))
            elif _has_another_class(was, now, names):
                edits.append(head)
        edits += (_edit(one, one.statements[0].tokens[0], files) for one in _reordered(was, now))
        for first, second in _differing(was.statements, now.statements) if was.shape != now.shape else ():
            if first and second:
                edits += _edits_within(was, first, now, second, files)
            elif first:
                gone.append((was, first))
            elif second:
                added.append((now, second))
    edits += (_edit(one, token, files) for one, statement in added for token in statement.tokens)
    moved = {statement.text for _, statement in added}
    lost = [(one, each) for one, each in gone if each.text not in moved and not _is_placeholder(each)]
    # A handler with nothing in it still says that its event can be read.
    counted = {one for one, _ in lost}
    lost += [(one, one.statements[0]) for one in before if one not in counted and not one.is_annotation]
    edits += (_deletion(one, token, files) for one, statement in lost for token in statement.tokens)
    return edits


def _lost_names(
    old: Mapping[str, Outline],
    new: Mapping[str, Outline],
    pairs: Mapping[Definition, Definition],
    files: Mapping[Outline, str],
) -> Iterator[Edit]:
    """An edit for each name that a module or a class no longer has, and for each use left in that module."""
    everywhere = {name for one in new.values() for name in one.names}
    for file, outline in old.items():
        for was in [*outline.definitions, *(one for each in outline.imports.values() for one in each)]:
            left = everywhere if was.owner else new[file].names
            is_holder_left = was.owner.qualified_name in left if was.owner else new[file].path.exists()
            if was.is_annotation or was.qualified_name in left or not is_holder_left:
                continue
            edit = replace(_deletion(was, was.statements[0].tokens[0], files), has_lost_its_name=True)
            if now := pairs.get(was):
                edit = replace(edit, file=files[now.outline], line=now.node.lineno, is_deleted=False)
            yield replace(edit, is_moved=isinstance(was, Import) or was.qualified_name in everywhere)
        if (lost := outline.names - new[file].names) and "*" not in new[file].imports:
            for user in new[file].definitions:
                yield from (_edit(user, one, files) for one in _globals_among(lost, user))


def _globals_among(names: Collection[str], user: Definition) -> list[Token]:
    found = [one for each in user.statements for one in each.tokens if getattr(one.node, "id", "") in names]
    scope = user if found else None
    while scope:
        own = {one.name for one in scope.members if scope.is_function or not user.is_function}
        for node in (one.node for each in scope.statements for one in each.tokens):
            if isinstance(node, ast.arg) or isinstance(getattr(node, "ctx", None), ast.Store):
                own.add(node.arg if isinstance(node, ast.arg) else getattr(node, "id", ""))
        found, scope = [one for one in found if last_name(one.node) not in own], scope.owner
    return found


def _swapped_imports(old: Mapping[str, Outline], new: Mapping[str, Outline]) -> Iterator[Import]:
    """The imports that give a name of the old version to something else, other than to follow a move."""
    left = {(name, one.name) for name, outline in new.items() for one in outline.definitions if not one.owner}
    moved = [[one.module] for name, one in old.items() if not new[name].path.exists()] + [
        [outline.module, one.name]
        for name, outline in old.items()
        for one in outline.definitions
        if not one.owner and (name, one.name) not in left
    ]
    for file, outline in new.items():
        for name, imports in outline.imports.items():
            earlier = [one.origin for one in old[file].imports.get(name, ())]
            if all(origin[-len(end) :] != end for origin in earlier for end in moved) and earlier:
                # A relative import lacks the start of its name.
                yield from (one for one in imports if not any(_end_alike(one.origin, was) for was in earlier))


def _end_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    return all(one == other for one, other in zip(reversed(first), reversed(second), strict=False))


def _reordered(was: Definition, now: Definition) -> list[Definition]:
    """The fields that have another place, which decides the order of arguments, or another `auto()`."""
    shared = {one.name for one in was.members} & {one.name for one in now.members}
    before, after = (
        [one for one in cls.members if one.is_like_a_field and one.name in shared] for cls in (was, now)
    )
    swapped = [one for other, one in zip(before, after, strict=False) if one.name != other.name]
    earlier = {one.name: count for one, count in _counted(was)}
    return swapped + [one for one, count in _counted(now) if earlier.get(one.name, count) != count]


def _counted(cls: Definition) -> Iterator[tuple[Definition, tuple[str, ...]]]:
    """Each member that `auto()` numbers, with the values before it. A `StrEnum` goes by names instead."""
    values: list[str] = []
    if cls.is_class and "StrEnum" not in map(last_name, cls.node.bases):
        for one in (one for one in cls.members if isinstance(one.node, ast.Assign)):
            if last_name(one.node.value) == "auto":
                yield one, tuple(values)
            values.append(ast.unparse(one.node.value))


def _has_another_class(was: Definition, now: Definition, names: Collection[str]) -> bool:
    """Whether a member has left a class that is still there."""
    owner, new_owner = (one.owner and one.owner.qualified_name for one in (was, now))
    return bool(was.owner and was.owner.is_class) and owner != new_owner and owner in names


def _take_pairs(
    before: list[Definition], after: list[Definition], files: Mapping[Outline, str]
) -> list[tuple[Definition, Definition]]:
    """Move the two versions of each definition out of the lists. It may have a new file, class or name."""
    keys: list[Callable[[Definition], object]] = [
        lambda one: (files[one.outline], one.qualified_name, one.shape),
        lambda one: (files[one.outline], one.qualified_name, type(one.node)),
        lambda one: (one.qualified_name, one.shape),
        lambda one: (one.qualified_name, type(one.node)),
        lambda one: one.shape,
        lambda one: one.shape[1:] or one,
        lambda one: (files[one.outline], one.owner and one.owner.name, _keys_of(one) or one),
    ]
    pairs = []
    for key in keys:
        waiting = defaultdict(list)
        for one in reversed(before):
            waiting[key(one)].append(one)
        pairs += [(waiting[key(one)].pop(), one) for one in after if waiting[key(one)]]
        paired = {one for pair in pairs for one in pair}
        for side in (before, after):
            side[:] = (one for one in side if one not in paired)
    return pairs


def _keys_of(table: Definition) -> frozenset[object]:
    tokens = table.statements[0].tokens if table.is_variable else []
    return frozenset(token.site.entry for token in tokens if token.site.entry)


def _statements_of(definitions: Sequence[Definition]) -> list[tuple[Definition, Statement]]:
    """What new or deleted definitions count as. A `def` line adds nothing to the body."""
    whole = set(definitions)
    return [
        (one, statement)
        for one in definitions
        if not (one.is_annotation and one.owner in whole)
        for statement in one.statements[1:] or one.statements
    ]


def _differing(
    old: Sequence[Statement], new: Sequence[Statement]
) -> Iterator[tuple[Statement | None, Statement | None]]:
    """Each changed statement with its earlier form. One that was added or deleted has None beside it."""
    if old[0].shape != new[0].shape:
        yield old[0], new[0]
    old, new = old[1:], new[1:]
    opcodes = _opcodes([one.shape for one in old], [one.shape for one in new])
    for tag, old_start, old_end, new_start, new_end in opcodes:
        if tag == "equal":
            continue
        left = list(old[old_start:old_end])
        for now in new[new_start:new_end]:
            alike = (one for one in left if one.nesting == now.nesting or one.text == now.text)
            likeness = {one: SequenceMatcher(None, one.text, now.text).quick_ratio() for one in alike}
            if was := max(likeness, key=likeness.__getitem__, default=None):
                left.remove(was)
            yield was, now
        yield from ((was, None) for was in left)


def _edits_within(
    was: Definition, old: Statement, now: Definition, new: Statement, files: Mapping[Outline, str]
) -> Iterator[Edit]:
    if old.text == new.text:
        # It has other brackets, or is in another block.
        regrouped = (
            token
            for token, before, after in zip(new.tokens, old.parents, new.parents, strict=True)
            if before != after
        )
        yield _edit(now, next(regrouped, new.tokens[0]), files)
        return
    opcodes = _opcodes(old.text, new.text)
    # For each old line of which something is left, where that is now.
    lines = {
        old.tokens[old_start + step].line: new.tokens[new_start + step].line
        for tag, old_start, old_end, new_start, _ in opcodes
        if tag == "equal"
        for step in range(old_end - old_start)
    }
    parameters = {one.node.arg for one in old.tokens if isinstance(one.node, ast.arg)}
    for tag, old_start, old_end, new_start, new_end in opcodes:
        for token in new.tokens[new_start:new_end] if tag in ("insert", "replace") else ():
            # No stored event has a value for a new parameter, so its default needs no call to show it.
            site = token.site if token.site.default_of in parameters else replace(token.site, default_of=None)
            yield replace(_edit(now, token, files), site=site)
        for token in old.tokens[old_start:old_end] if tag == "delete" else ():
            edit = _deletion(was, token, files)
            if token.line in lines:
                edit = replace(edit, file=files[now.outline], line=lines[token.line], is_deleted=False)
            yield edit


def _opcodes(old: Sequence[object], new: Sequence[object]) -> Sequence[tuple[str, int, int, int, int]]:
    """Those of difflib, which needs its junk rule to be quick over a long table."""
    is_long = len(old) * len(new) > _MOST_PAIRS
    return SequenceMatcher(None, old, new, autojunk=is_long).get_opcodes()


def _edit(definition: Definition, token: Token, files: Mapping[Outline, str]) -> Edit:
    return Edit(files[definition.outline], token.line, definition, token.site)


def _deletion(definition: Definition, token: Token, files: Mapping[Outline, str]) -> Edit:
    return replace(_edit(definition, token, files), is_in_old=True, is_deleted=True)


def _is_placeholder(statement: Statement) -> bool:
    return isinstance(statement.tokens[0].node, ast.Pass) or statement.text[1:] == (
        "value Constant Ellipsis",
    )
