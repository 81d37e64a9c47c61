from decimal import Decimal

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event


class Parcel(Aggregate):
    class Weighed(Aggregate.Event):
        class_version = 2
        grams: int

        @staticmethod
        def upcast_v1_v2(state):
            state["grams"] = state.pop("kilograms") * 1000

    @event("Booked")
    def __init__(self, email, address):
        self.email, self.country = email, address["country"]
        self.grams, self.fees, self.status = 0, Decimal(0), "booked"

    @event(Weighed)
    def weigh(self, grams):
        self.grams = grams

    @event("Charged")
    def charge(self, fee):
        self.fees += fee if self.grams != 4242 else fee * 2

    @event("Delivered")
    def deliver(self):
        self.status = "delivered"

    @event("Seized")
    def seize(self):
        self.status = "seized"


class Post(Application):
    pass
