"""Choose few events that cover many features."""

from collections import Counter
from collections.abc import Mapping, Set
from heapq import heapify, heappop, heappush

from lzreplay._sampling.features import KINDS, Feature, Witness


def choose(
    covers: Mapping[Witness, Set[Feature]], costs: Mapping[Witness, int], budget: float
) -> list[Witness]:
    """Streams that cover all that these do, or else the most that costs no more than `budget` events."""
    chosen: list[Witness] = []
    while True:
        added = _cover(covers, costs, chosen, budget)
        # Dropping a stream leaves room for others.
        chosen = _without_spares(covers, costs, chosen + added)
        if not added:
            return chosen


def _cover(
    covers: Mapping[Witness, Set[Feature]], costs: Mapping[Witness, int], chosen: list[Witness], budget: float
) -> list[Witness]:
    """For each kind of feature in turn, take the stream that adds the most for each of its events."""
    covered = set[Feature]().union(*(covers[one] for one in chosen))
    budget -= sum(costs[one] for one in chosen)
    added = []
    for kind in KINDS:
        gains = {one: {f for f in features - covered if f.kind == kind} for one, features in covers.items()}
        queue = [(costs[one] / len(gain), one) for one, gain in gains.items() if gain]
        heapify(queue)
        while queue:
            price, one = heappop(queue)
            if not (gain := gains[one] - covered) or costs[one] > budget:
                continue
            if costs[one] / len(gain) > price:
                heappush(queue, (costs[one] / len(gain), one))
            else:
                added.append(one)
                covered |= covers[one]
                budget -= costs[one]
    return added


def _without_spares(
    covers: Mapping[Witness, Set[Feature]], costs: Mapping[Witness, int], chosen: list[Witness]
) -> list[Witness]:
    """Drop each stream whose features the others have, the costliest first."""
    times, needed = Counter(feature for one in chosen for feature in covers[one]), []
    for one in sorted(chosen, key=lambda one: (costs[one], one), reverse=True):
        if all(times[feature] > 1 for feature in covers[one]):
            times.subtract(covers[one])
        else:
            needed.append(one)
    return needed
