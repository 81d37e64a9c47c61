"""Read canonical bytes back as a graph, in which each link has given way to the object that it leads to."""

from collections.abc import Iterator
from functools import cached_property

from lzreplay._encoding.reading.decoding import PARTS, lazily, split
from lzreplay._encoding.wire import messagepack as frames
from lzreplay.errors import ReplayFormatError

LINK = frames.array_head(3) + frames.kind("link")
NAMED = ("object", "custom", "namedtuple")
_MUTABLE = ("object", "custom", "list", "dict", "set", "deque", "ordered_dict")
_ORDERED_PARTS = frames.text("keys()"), frames.text("values()")

# The encoded steps to a place, as a link holds them. No path leads into a set.
Path = tuple[bytes, ...] | None


def has_links(encoded: bytes | None) -> bool:
    return encoded is not None and LINK in encoded


class Node:
    """A dict's members are its keys and values in turn, and a form's are its parts."""

    def __init__(self, encoded: bytes, part_of: str | None = None) -> None:
        self.encoded, self.kind = encoded, lazily(encoded).kind
        self.is_container = self.kind in ("list", "dict") or self.kind in PARTS
        self.leads_to_cycle = self.is_container and LINK in encoded
        self.is_shared = False
        self.are_fields = self.kind == "dict" and part_of in ("object", "record", "namedtuple")
        self.has_identity = self.leads_to_cycle and self.kind in _MUTABLE and part_of in (None, "custom")

    @cached_property
    def members(self) -> list["Node"]:
        is_form = self.kind in PARTS
        parts = split(self.encoded)[is_form:] if self.is_container else []
        return [Node(part, self.kind if is_form else None) for part in parts]

    @property
    def name(self) -> bytes:
        """What a link to it calls it."""
        return self.members[0].encoded if self.kind in NAMED else frames.text("value")

    def path_to(self, index: int, path: Path) -> Path:
        if path is None:
            return None
        if self.kind == "list":
            return (*path, frames.array([frames.integer(index)]))
        if self.kind != "dict":
            return (*path, _ORDERED_PARTS[index]) if self.kind == "ordered_dict" else path
        if index not in self.by_key:
            return None
        key = self.members[index - 1]
        return (*path, key.encoded if self.are_fields and key.kind == "str" else frames.array([key.encoded]))

    @cached_property
    def by_key(self) -> dict[int, bytes]:
        """The positions of a dict's values that a key tells apart, with that key."""
        positions: dict[bytes, list[int]] = {}
        for index, key in enumerate(self.members[::2]):
            if not key.leads_to_cycle:
                positions.setdefault(key.encoded, []).append(2 * index + 1)
        return {found[0]: key for key, found in positions.items() if len(found) == 1}


class LinkedValue:
    """`targets` has the object that each link leads to, by the link's bytes."""

    def __init__(self, encoded: bytes) -> None:
        top = Node(encoded)
        # The root may itself be a link, so it needs a holder.
        holder = Node(frames.array([top.members[0].encoded if top.kind == "graph" else encoded]))
        table = top.members[1].members if top.kind == "graph" else []
        starts: list[tuple[Node, Path]] = [(one, (frames.integer(at),)) for at, one in enumerate(table)]
        starts.append((holder.members[0], ()))
        places: dict[object, Node] = {}
        holders = [holder]
        for node, path in _with_paths(starts):
            holders.append(node)
            if path is not None:
                places.setdefault((node.name, *map(_bare, path)), node)
        self.targets: dict[bytes, Node] = {}
        for node in holders:
            for index, member in enumerate(node.members):
                if member.kind == "link":
                    node.members[index] = self.targets.get(member.encoded) or self._follow(member, places)
        self.root = holder.members[0]

    def _follow(self, link: Node, places: dict[object, Node]) -> Node:
        name, steps = (part.encoded for part in lazily(link.encoded).content)
        if not (target := places.get((name, *map(_bare, split(steps))))):
            raise ReplayFormatError("a stored value is damaged: a link in it leads nowhere")
        target.has_identity = target.is_shared = True
        self.targets[link.encoded] = target
        return target


def _with_paths(starts: list[tuple[Node, Path]]) -> Iterator[tuple[Node, Path]]:
    """Each node that leads to a cycle, before those inside it."""
    while starts:
        node, path = starts.pop()
        if node.leads_to_cycle and node.kind != "link":
            yield node, path
            starts += (
                (one, node.path_to(at, path)) for at, one in enumerate(node.members) if one.leads_to_cycle
            )


def _bare(step: bytes) -> bytes:
    """The bytes do not say whether a mapping's text keys were attributes, so both spellings are one."""
    return step[1:] if step[0] == 0x91 and step[1] in frames.TEXT_HEAD_BYTES else step
