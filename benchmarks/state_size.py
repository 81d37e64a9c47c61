"""Measure what a checkpoint costs as the state grows, when each event changes one member.

    python benchmarks/state_size.py [--plot docs/images/state-size.svg]

The plot needs matplotlib. Each figure is the least CPU time of the rounds, and leaves out the first
checkpoint, which encodes everything.
"""

import argparse
import platform
import random
import time
from dataclasses import dataclass
from decimal import Decimal

from workloads import Row

from lzreplay import canonical_digest
from lzreplay._encoding import Encoder, core_name

SIZES = (10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000)
ROUNDS = 3
MEMBERS_SCANNED_EACH_ROUND = {"c": 5_000_000, "python": 10_000}[core_name()]
FROM_SCRATCH = "records, digested from scratch"


@dataclass
class Account:
    owner: str
    balance: Decimal


def add_one(container, key):
    container[key] += 1


def bill(rows, key):
    rows[key].total += 1


def add_to_total(rows, key):
    rows[key]["total"] += 1


def credit(accounts, key):
    accounts[key].balance += 1


def keyed(make):
    return lambda size: {f"id-{number}": make() for number in range(size)}


# name: (make a state of this size, change the member at this key)
SHAPES = {
    "records with a Decimal": (keyed(lambda: Account("ann", Decimal("0.00"))), credit),
    "records": (keyed(Row), bill),
    "dict of dicts": (keyed(lambda: {"status": "open", "total": 0}), add_to_total),
    "dict of ints": (keyed(int), add_one),
    "list of ints": (lambda size: list(range(size)), add_one),
}


def cost_us(make, change, size, checkpoint, events):
    state = make(size)
    keys = random.Random(7).choices(list(state), k=events)
    least_s = float("inf")
    # The first round only warms up.
    for round_number in range(ROUNDS + 1):
        start_s = time.process_time()
        for key in keys if round_number else keys[:3]:
            change(state, key)
            assert checkpoint({"state": state})
        if round_number:
            least_s = min(least_s, time.process_time() - start_s)
    return least_s / events * 1e6


def measure():
    costs = {FROM_SCRATCH: [], **{name: [] for name in SHAPES}}
    for size in SIZES:
        events = min(MEMBERS_SCANNED_EACH_ROUND // size, 500) or 1
        costs[FROM_SCRATCH].append(cost_us(*SHAPES["records"], size, canonical_digest, max(events // 50, 1)))
        for name, shape in SHAPES.items():
            costs[name].append(cost_us(*shape, size, Encoder().tracker(bytes(32)).changes, events))
    return costs


def plot(costs, machine, path):
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lzreplay"})
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, figures in costs.items():
        style = (
            {"color": "grey", "linestyle": "--"} if name == FROM_SCRATCH else {"marker": "o", "markersize": 4}
        )
        axes.loglog(SIZES, figures, label=name, **style)
    axes.set(xlabel="members in the state", ylabel="CPU for one checkpoint (µs)")
    axes.set_title(f"One member changes at each event ({machine})", fontsize=11)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter("{x:,.0f}")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", metavar="FILE")
    options = parser.parse_args()
    machine = f"Python {platform.python_version()} on {platform.machine()}, core {core_name()}"
    costs = measure()
    print(f"{machine}; microseconds of CPU for each checkpoint")
    print(f"{'members':31}", *(f"{size:10,}" for size in SIZES))
    for name, figures in costs.items():
        print(f"{name:31}", *(f"{cost:10,.0f}" for cost in figures))
    if options.plot:
        plot(costs, machine, options.plot)


if __name__ == "__main__":
    main()
