"""Leave places out of a value that has been encoded already, as if that had been done beforehand."""

from typing import Any

from lzreplay._encoding.encoder import Encoder
from lzreplay._encoding.paths import Patterns, Pruning
from lzreplay._encoding.reading.decoding import lazily
from lzreplay._encoding.reading.links import LinkedValue, Node
from lzreplay._encoding.wire.terms import Fields, Form, Items, Pairs, StandIn


def stored_without(encoded: bytes, patterns: Patterns) -> tuple[bytes, set[str]]:
    """The bytes without what the patterns pick, and the selectors that picked something."""
    pruning = Pruning(encoder := Encoder())
    pruned = pruning.without(_as_terms(LinkedValue(encoded).root), patterns)
    return encoder.encode(pruned), pruning.matched


def _as_terms(root: Node) -> object:
    objects: dict[Node, StandIn] = {}
    unread: list[Node] = []

    def term(node: Node) -> Any:
        if not node.has_identity:
            return contents(node)
        if node not in objects:
            objects[node] = StandIn(None)
            unread.append(node)
        return objects[node]

    def contents(node: Node) -> Any:
        if not node.is_container:
            return lazily(node.encoded).content
        members = list(map(term, node.members))
        if node.kind != "dict":
            return Items(members) if node.kind == "list" else Form([node.kind, *members])
        keys, values = members[::2], members[1::2]
        if node.are_fields and all(type(key) is str for key in keys):
            return Fields(zip(keys, values, strict=True))
        return Pairs(keys, values)

    top = term(root)
    for node in unread:
        objects[node].shown = contents(node)
    return top
