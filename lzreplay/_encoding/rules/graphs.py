"""Lay out a value that has a cycle as a tree, in which each object that leads to a cycle is written once.

An object's place is the first that a breadth-first walk finds, with keys in order of their encodings.
Everywhere else it is a link, which holds the path to that place.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from lzreplay._encoding.reading.rendering import render
from lzreplay._encoding.rules.ancestry import held_by, too_deep
from lzreplay._encoding.rules.ranking import canonical_ranks
from lzreplay._encoding.rules.rulebook import Rulebook
from lzreplay._encoding.wire.messagepack import MAX_DEPTH
from lzreplay._encoding.wire.terms import (
    CONTAINERS,
    CONTENTS,
    MOST_STEPS,
    SCALARS,
    Fields,
    Form,
    Items,
    Pairs,
    Refusal,
    Rewrites,
    StandIn,
)

Path = tuple[Any, ...] | None


class _Vertex:
    """A list, mapping or form. A mapping's members are its keys, and then its values."""

    __slots__ = ("at", "has_identity", "height", "is_finite", "link", "members", "shape", "term", "value")

    def __init__(self, container: Any, value: object, has_identity: bool) -> None:
        cls = type(container)
        self.shape: type = Items if cls is list else Pairs if cls is dict else cls
        if cls is dict or cls is Fields:
            container = [*container, *container.values()]
        self.members: list[Any] = [*container.keys, *container.values] if cls is Pairs else list(container)
        self.value, self.has_identity, self.is_finite = value, has_identity, False
        self.at = self.height = 0
        self.link: Form | None = None
        self.term: Any = None

    def entries(self) -> Iterator[tuple[Any, Any]]:
        half = len(self.members) // 2
        return zip(self.members[:half], self.members[half:], strict=True)

    def made_of(self, members: list[Any]) -> Any:
        if self.shape is Form or self.shape is Items:
            return self.shape(members)
        keys, values = members[: len(members) // 2], members[len(members) // 2 :]
        is_named = self.shape is Fields and all(isinstance(key, str) for key in keys)
        return Fields(zip(keys, values, strict=True)) if is_named else Pairs(keys, values)


class Graph:
    """`describe` is given a value and the values that it lies within. `encode` is given only trees."""

    def __init__(
        self,
        root: object,
        rules: Rulebook,
        describe: Callable[[object, Iterator[object]], Any],
        encode: Callable[[object], bytes],
    ) -> None:
        self._root, self._rules, self._describe, self._encode = root, rules, describe, encode
        self._rewrites: Rewrites = {}
        # By id. The value is kept, so that its id stays its own.
        self._known: dict[int, tuple[_Vertex, object]] = {}
        self._top = _Vertex([root], None, False)
        self._open = [(self._top, enumerate(self._top.members))]
        self._tangled: list[_Vertex] = []
        self._table: list[Any] = Items()
        self._queue: deque[tuple[_Vertex, Path, int]] = deque()
        self._unordered: deque[tuple[_Vertex, list[int], int]] = deque()
        self._texts: dict[str, bytes] = {}
        self.depth = 0

    def as_tree(self, subject: object) -> object:
        """`describe` is always asked about the `subject`, since it may be a reference back."""
        try:
            self._explore(subject)
        except Refusal as refusal:
            refusal.steps += filter(None, (self._step(vertex) for vertex, _ in self._open[:0:-1]))
            raise
        self.depth = self._top.height
        tree = self._place(self._top.members[0], (), 0)
        while self._queue or self._unordered:
            if self._queue:
                self._fill(*self._queue.popleft())
            else:
                self._fill_unordered(*self._unordered.popleft())
        return Form(("graph", tree, self._table)) if self._table else tree

    def _explore(self, subject: object) -> None:
        """Leaves a vertex as a member only where it leads to a cycle."""
        stack = self._open
        while stack:
            vertex, members = stack[-1]
            for index, member in members:
                if type(member) not in SCALARS:
                    vertex.at = index
                    vertex.members[index], is_new = self._resolve(member, subject)
                    if is_new:
                        stack.append((new := vertex.members[index], enumerate(new.members)))
                        # An encoder may make up new objects without end.
                        if len(stack) > MAX_DEPTH and len(stack) > self._longest_way:
                            raise too_deep(member)
                        break
            else:
                self._finish(stack.pop()[0])

    @cached_property
    def _longest_way(self) -> int:
        return 4 * len(held_by(self._root, self._rewrites)) + 10 * MAX_DEPTH

    def _resolve(self, value: Any, subject: object) -> tuple[Any, bool]:
        first, chain = value, []
        for _ in range(MAX_DEPTH):
            cls, key = type(value), id(value)
            if cls in SCALARS:
                return value, False
            if cls is StandIn and value.with_cycles:
                value, rewrites = value.with_cycles()
                self._rewrites |= rewrites
                continue
            shown = value
            if value is subject:
                shown = self._describe(value, (vertex.value for vertex, _ in reversed(self._open)))
                if type(shown) is Form and shown[0] == "constant":
                    return shown, False
            if key in self._known:
                return self._known[key][0], False
            if self._rules.has_identity(cls):
                chain.append(value)
            if key in self._rewrites:
                value = self._rewrites[key][1]
            elif cls not in CONTAINERS:
                value = self._describe(value, iter(())) if shown is value else shown
            else:
                vertex = _Vertex(value, first, bool(chain))
                for one in chain:
                    self._known[id(one)] = vertex, one
                return vertex, True
        raise too_deep(first)

    def _finish(self, vertex: _Vertex) -> None:
        is_finite, members = True, vertex.members
        for index, member in enumerate(members):
            if type(member) is _Vertex:
                if member.is_finite:
                    members[index], vertex.height = member.term, max(vertex.height, member.height + 1)
                else:
                    is_finite = False
        if is_finite:
            vertex.is_finite, vertex.term = True, vertex.made_of(members)
        else:
            self._tangled.append(vertex)

    def _step(self, vertex: _Vertex) -> str:
        if vertex.shape is Form or vertex.shape is Items:
            return "" if vertex.shape is Form else f"[{vertex.at}]"
        if (index := vertex.at - len(vertex.members) // 2) < 0:
            return "{...}"
        key = vertex.members[index]
        if vertex.shape is Fields:
            return "" if key == CONTENTS else f".{key}"
        if type(key) is _Vertex and not key.is_finite:
            return "[...]"
        return f"[{render(self._encode(key.term if type(key) is _Vertex else key), 60)}]"

    def _place(self, member: Any, path: Path, depth: int) -> Any:
        """What to write for a member. No path leads into a set."""
        if type(member) is not _Vertex:
            return member
        if member.link:
            return member.link
        goes_aside = member.has_identity and (path is None or len(path) > MOST_STEPS)
        if goes_aside:
            path, depth = (len(self._table),), 2
        if member.has_identity:
            is_named = member.shape is Form and member.members[0] in ("object", "custom", "namedtuple")
            member.link = Form(("link", member.members[1] if is_named else "value", Items(path or ())))
        member.term = member.made_of(member.members)
        self.depth = max(self.depth, depth + member.height)
        self._queue.append((member, path, depth + 1))
        if goes_aside:
            self._table.append(member.term)
        return member.link if goes_aside else member.term

    def _fill(self, vertex: _Vertex, path: Path, depth: int) -> None:
        term, members = vertex.term, vertex.members
        if vertex.shape is Form or vertex.shape is Items:
            for index, member in enumerate(members):
                if type(member) is _Vertex:
                    steps: tuple[Any, ...] = () if vertex.shape is Form else (Items([index]),)
                    if not steps and members[0] == "ordered_dict":
                        steps = ("keys()" if index == 1 else "values()",)
                    term[index] = self._place(member, None if path is None else path + steps, depth)
            return
        ordered, unordered, half = [], [], len(members) // 2
        for index, (key, member) in enumerate(vertex.entries()):
            if type(key) is _Vertex:
                unordered.append(index)
            elif type(member) is _Vertex or type(term) is Pairs:
                ordered.append((self._key_bytes(key), index))
        repeats = Counter(encoded for encoded, _ in ordered) if type(term) is Pairs else None
        for encoded, index in sorted(ordered):
            key, member = members[index], members[half + index]
            if repeats is None:
                term[key] = self._place(member, None if path is None else (*path, key), depth)
            elif repeats[encoded] == 1:
                term.values[index] = self._place(
                    member, None if path is None else (*path, Items([key])), depth
                )
            elif type(member) is _Vertex:
                unordered.append(index)
        if unordered:
            self._unordered.append((vertex, unordered, depth))

    def _key_bytes(self, key: object) -> bytes:
        if type(key) is not str:
            return self._encode(key)
        return self._texts.get(key) or self._texts.setdefault(key, self._encode(key))

    def _fill_unordered(self, vertex: _Vertex, indexes: list[int], depth: int) -> None:
        """These entries have no key to tell them apart. Those that place an object go by their contents."""
        entries = list(vertex.entries())
        looks = {
            index: self._encode([_outline(part) for part in entries[index]])
            for index in indexes
            if any(type(part) is _Vertex and not part.link for part in entries[index])
        }
        repeats = Counter(looks.values())

        def rank(index: int) -> tuple[bytes, int]:
            look = looks.get(index, b"")
            return look, self._ranks[vertex, index] if repeats[look] > 1 else 0

        for index in sorted(indexes, key=rank):
            key, member = (self._place(part, None, depth) for part in entries[index])
            vertex.term.keys[index], vertex.term.values[index] = key, member

    @cached_property
    def _ranks(self) -> dict[Any, int]:
        """Of each vertex and each entry of a mapping, by all that it leads to and that leads to it."""
        looks: dict[Any, bytes] = {}
        edges: list[tuple[Any, int, Any]] = []

        def add(holder: Any, members: Any, made_of: Callable[[list[Any]], object]) -> None:
            looks[holder] = self._encode(made_of([None if type(one) is _Vertex else one for one in members]))
            if type(holder) is tuple or holder.shape in (Form, Items):
                edges.extend((holder, at, one) for at, one in enumerate(members, 1) if type(one) is _Vertex)

        for vertex in self._tangled:
            add(vertex, vertex.members, vertex.made_of)
            for index, entry in enumerate(vertex.entries() if vertex.shape in (Fields, Pairs) else ()):
                if _Vertex in map(type, entry):
                    add((vertex, index), entry, Items)
                    edges.append((vertex, 0, (vertex, index)))
        return canonical_ranks(looks | {self._top: b""}, edges)


def _outline(member: Any, is_first: bool = True) -> object:
    """An object's own contents, without the other objects that lead to a cycle."""
    if type(member) is not _Vertex:
        return member
    if member.has_identity and not is_first:
        return None
    return member.made_of([_outline(one, is_first and not member.has_identity) for one in member.members])
