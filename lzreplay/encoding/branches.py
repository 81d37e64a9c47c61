"""Follow a large container member by member, so that a checkpoint encodes only those that changed.

A branch assumes nothing about which container it is given next: a copy serves as well.
"""

from typing import Any, Protocol

from lzreplay.encoding import frames, tree
from lzreplay.encoding.alignment import Move
from lzreplay.encoding.column import Column, Follow
from lzreplay.encoding.forms import CONTAINERS, Fields, Form, Items, Name, Pairs
from lzreplay.encoding.live_trees import Buckets, Chunks
from lzreplay.encoding.rules import describe
from lzreplay.encoding.watch import Watch
from lzreplay.encoding.writer import PLAIN, QUICK_DEPTH, Writer, kind

# A value that took more steps than this to encode gets a branch once it changes. Among many
# siblings it must take more, since a branch is visited at every checkpoint.
BRANCH_WORK = 48
CROWDED_BRANCH_WORK = 512
LARGE_MEMBERS = 256
REBUILD_CHANGES = 2048
DESCRIBED = CONTAINERS | PLAIN | {Name}


class Branch(Protocol):
    def __init__(self, writer: Writer, depth: int) -> None: ...

    def summary(self, shape: Any) -> bytes: ...


def follow(
    writer: Writer, value: Any, before: Watch | None, depth: int, branch_work: int = BRANCH_WORK
) -> tuple[bytes, Watch | None]:
    """The summary of `value`, and the watch to pass along with whatever next takes its place."""
    cls = type(value)
    large = (cls is dict or cls is list) and len(value) >= LARGE_MEMBERS
    if large or branch_work < 0 or (before and (before.branch or before.work > branch_work)):
        shape = value
        while type(shape) not in DESCRIBED:
            shape = describe(shape)
        if needed := BRANCHES.get(type(shape)):
            if depth > QUICK_DEPTH:
                raise RecursionError
            if before and before.branch and type(before.branch) is needed:
                return before.branch.summary(shape), before
            watch = Watch()
            watch.blind, watch.branch = True, needed(writer, depth)
            return watch.branch.summary(shape), watch.sealed()
    watch = Watch(value)
    return writer.value(value, watch, depth), watch.sealed()


def _members_of(writer: Writer, depth: int) -> Follow:
    def follow_member(value: Any, before: Watch | None, siblings: int) -> tuple[bytes, Watch | None]:
        if summary := writer.scalar(value):
            return summary, None
        return follow(writer, value, before, depth + 1, min(BRANCH_WORK + siblings, CROWDED_BRANCH_WORK))

    return follow_member


class FormBranch:
    """A form is made anew each time. So are the containers in it, which therefore always get a branch."""

    def __init__(self, writer: Writer, depth: int) -> None:
        self._writer, self._depth = writer, depth
        self._watches: dict[int, Watch | None] = {}

    def summary(self, shape: Form) -> bytes:
        members = [kind(shape[0])]
        for position, part in enumerate(shape[1:]):
            branch_work = -1 if type(part) in CONTAINERS else BRANCH_WORK
            before = self._watches.get(position)
            member, self._watches[position] = follow(self._writer, part, before, self._depth + 1, branch_work)
            members.append(member)
        return tree.array(members)


class SequenceBranch:
    def __init__(self, writer: Writer, depth: int) -> None:
        self._members = Column(_members_of(writer, depth))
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
        self._keys, self._values = Column(_members_of(writer, depth)), Column(_members_of(writer, depth))
        self._entries: list[bytes] = []
        self._buckets: Buckets | None = None
        self._summary = frames.mapping([])

    def summary(self, shape: Any) -> bytes:
        keys, values = shape if type(shape) is Pairs else (list(shape), list(shape.values()))
        moves, changed = self._keys.update(keys)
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
            self._summary = tree.reference(frames.map_head(len(keys)), self._buckets.root())
        return self._summary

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
