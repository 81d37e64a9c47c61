"""Put the vertices of a graph in an order that depends on its shape and contents alone."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any


def canonical_ranks(looks: dict[Any, bytes], edges: Iterable[tuple[Any, int, Any]]) -> dict[Any, int]:
    """Groups of vertices that look alike are split by their neighbours' groups, until none can be.

    Vertices that are still together are taken to be interchangeable, so any one of them goes first.
    """
    neighbours = defaultdict(list)
    for source, label, target in edges:
        neighbours[source].append((label, target))
        neighbours[target].append((~label, source))
    numbers = {look: number for number, look in enumerate(sorted(set(looks.values())))}
    ranks = {vertex: numbers[look] for vertex, look in looks.items()}
    groups: list[set[Any]] = [set() for _ in numbers]
    for vertex, rank in ranks.items():
        groups[rank].add(vertex)
    pending = list(range(len(groups)))

    def split_off(rank: int, part: list[Any]) -> None:
        for vertex in part:
            groups[rank].discard(vertex)
            ranks[vertex] = len(groups)
        pending.append(len(groups))
        groups.append(set(part))

    def refine() -> None:
        while pending:
            labels = defaultdict(list)
            for vertex in groups[pending.pop()]:
                for label, neighbour in neighbours[vertex]:
                    labels[neighbour].append(label)
            parts = defaultdict(list)
            for vertex, its_labels in labels.items():
                parts[ranks[vertex], *sorted(its_labels)].append(vertex)
            # The largest part comes last, and so is the one that need not move.
            for key in sorted(parts, key=lambda key: (len(parts[key]), key)):
                if len(parts[key]) < len(groups[key[0]]):
                    split_off(key[0], parts[key])

    refine()
    for rank, group in enumerate(groups):
        while len(group) > 1:
            split_off(rank, [group.pop()])
            refine()
    return ranks
