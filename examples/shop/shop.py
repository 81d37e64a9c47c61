from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event


class Order(Aggregate):
    def __init__(self):
        self.tax = 0

    @event("Priced")
    def price(self, cents: int):
        self.tax = cents * 19 // 100


class Shop(Application):
    pass
