"""Follow a large container member by member, so that a checkpoint encodes only those that changed.

A branch assumes nothing about which container it is given next: a copy serves as well.
"""

from functools import partial
from gc import get_referents
from typing import Any, Protocol

from lzreplay.encoding import frames, tree
from lzreplay.encoding.alignment import Move
from lzreplay.encoding.column import Column
from lzreplay.encoding.forms import CONTAINERS, Fields, Form, Items, Name, Pairs
from lzreplay.encoding.live_trees import Buckets, Chunks
from lzreplay.encoding.watch import Watch
from lzreplay.encoding.writer import PLAIN, QUICK_DEPTH, Writer, kind

# A value that took more steps than this to encode gets a branch once it changes. Among many
# siblings it must take more, since a branch is visited at every checkpoint.
BRANCH_WORK = 48
CROWD = 512
LARGE_MEMBERS = 256
REBUILD_CHANGES = 2048
# A description makes these anew each time, so only a branch can carry anything over.
TEMPORARY = CONTAINERS - {list, dict}
DESCRIBED = CONTAINERS | PLAIN | {Name}


class Branch(Protocol):
    def __init__(self, writer: Writer, depth: int) -> None: ...

    def summary(self, shape: Any) -> bytes: ...


def follow(
    writer: Writer, depth: int, value: Any, before: Watch | None = None, siblings: int = 0
) -> tuple[bytes, Watch | None]:
    """The summary of `value`, and the watch to pass along with whatever next takes its place."""
    if summary := writer.immutable(value):
        return summary, None
    cls = type(value)
    large = (cls is dict or cls is list) and len(value) >= LARGE_MEMBERS
    costly = before and (before.branch or before.work > BRANCH_WORK + min(siblings, CROWD))
    if (large or costly or cls in TEMPORARY) and (followed := _by_branch(writer, depth, value, before)):
        return followed
    watch = Watch(value)
    summary = writer.other(value, watch, depth)
    # A large immutable value is watched too, since the next one is likely to share its members.
    kept = watch.can_change() or (watch.work > BRANCH_WORK and cls not in PLAIN)
    return summary, watch.sealed() if kept else None


def _by_branch(writer: Writer, depth: int, shape: Any, watch: Watch | None) -> tuple[bytes, Watch] | None:
    if depth > QUICK_DEPTH:
        raise RecursionError
    while type(shape) not in DESCRIBED:
        shape = writer.rules.describe(shape)
    if not (needed := BRANCHES.get(type(shape))):
        return None
    if not watch or not watch.branch or type(watch.branch) is not needed:
        watch = Watch()
        watch.blind, watch.branch = True, needed(writer, depth)
        watch.sealed()
    return watch.branch.summary(shape), watch


class FormBranch:
    def __init__(self, writer: Writer, depth: int) -> None:
        self._follow = partial(follow, writer, depth + 1)
        self._watches: dict[int, Watch | None] = {}

    def summary(self, shape: Form) -> bytes:
        members = [kind(shape[0])]
        for position, part in enumerate(shape[1:]):
            before = self._watches.get(position)
            member, self._watches[position] = self._follow(part, before)
            members.append(member)
        return tree.array(members)


class SequenceBranch:
    def __init__(self, writer: Writer, depth: int) -> None:
        self._members = Column(partial(follow, writer, depth + 1))
        self._chunks = Chunks()
        self._summary = frames.array([])

    def summary(self, shape: list[Any]) -> bytes:
        moves, changed = self._members.update(shape)
        if moves or changed:
            members = self._members.summaries
            self._chunks.touch(changed)
            if moves:
                self._chunks.cut(moves[0].stretch.start)
            if self._members.size <= tree.INLINE_BYTES:
                self._summary = frames.array(members)
            else:
                self._summary = tree.reference(frames.array_head(len(members)), self._chunks.root(members))
        return self._summary


class MappingBranch:
    def __init__(self, writer: Writer, depth: int) -> None:
        self._keys = Column(partial(follow, writer, depth + 1))
        self._values = Column(partial(follow, writer, depth + 1))
        self._text_keys: list[str] | None = None
        self._entries: list[bytes] = []
        self._buckets: Buckets | None = None
        self._summary = frames.mapping([])

    def summary(self, shape: Any) -> bytes:
        if type(shape) is Pairs:
            (moves, changed), values = self._keys.update(shape.keys), shape.values
        else:
            (moves, changed), values = self._update_keys(shape), list(shape.values())
        changed += self._values.update_after(moves, values)
        if not moves and not changed:
            return self._summary
        self._update_entries(moves, set(changed))
        if self._keys.size + self._values.size <= tree.INLINE_BYTES:
            self._buckets = None
            self._summary = frames.mapping(
                list(zip(self._keys.summaries, self._values.summaries, strict=True))
            )
        else:
            self._buckets = self._buckets or Buckets(self._entries)
            self._summary = tree.reference(frames.map_head(len(values)), self._buckets.root())
        return self._summary

    def _update_keys(self, mapping: dict[Any, Any]) -> tuple[list[Move], list[int]]:
        keys, before = list(mapping), self._text_keys
        # The garbage collector lists no keys if all are exactly str, and for those == is evidence.
        self._text_keys = keys if type(mapping) is dict and len(get_referents(mapping)) == len(keys) else None
        return ([], []) if self._text_keys and keys == before else self._keys.update(keys)

    def _update_entries(self, moves: list[Move], changed: set[int]) -> None:
        entries, removed, added, reordered = self._entries, [], [], False
        for move in moves:
            removed += entries[move.stretch]
            reordered |= any(move.apply(entries, b""))
        for position in changed:
            if entries[position]:
                removed.append(entries[position])
            entries[position] = tree.addressed(
                self._keys.summaries[position], self._values.summaries[position]
            )
            added.append(entries[position])
        if reordered or len(removed) + len(added) > REBUILD_CHANGES:
            self._buckets = None
        elif self._buckets:
            self._buckets.replace(removed, added)


BRANCHES: dict[type, type[Branch]] = {
    Form: FormBranch,
    list: SequenceBranch,
    Items: SequenceBranch,
    dict: MappingBranch,
    Fields: MappingBranch,
    Pairs: MappingBranch,
}
