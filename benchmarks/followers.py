"""Measure whether a follower's checkpoint costs by the event or by the log so far.

    python benchmarks/followers.py

The exit code is 1 if ten times the events take more than the target's multiple of the time.
"""

import sys

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate
from eventsourcing.system import ProcessApplication
from growth import GROWTH_TARGET, least_s

import lzreplay

FEW_EVENTS, MANY_EVENTS = 1_000, 10_000


class Order(Aggregate):
    def __init__(self, cents):
        self.cents = cents


class Invoice(Order):
    pass


class Invoices(ProcessApplication):
    def policy(self, domain_event, processing_event):
        processing_event.collect_events(Invoice(domain_event.cents))


def record_s(events):
    leader = Application()
    leader.save(*map(Order, range(events)))
    return least_s(lambda: lzreplay.ReplayHarness(Invoices).record(leader))


def main():
    few_s, many_s = record_s(FEW_EVENTS), record_s(MANY_EVENTS)
    print(f"An invoice for each order: {few_s:.2f} s for {FEW_EVENTS:,}, {many_s:.2f} s for {MANY_EVENTS:,}")
    print(f"  {many_s / few_s:.1f} times the time; the target is at most {GROWTH_TARGET}")
    return int(many_s / few_s > GROWTH_TARGET)


if __name__ == "__main__":
    sys.exit(main())
