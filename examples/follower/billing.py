"""A leader and its follower. `python billing.py` places two orders in orders.db."""

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from eventsourcing.system import ProcessApplication, System


class Order(Aggregate):
    @event("Placed")
    def __init__(self, cents):
        self.cents = cents


class Invoice(Aggregate):
    @event("Raised")
    def __init__(self, cents):
        self.cents = cents


class Orders(Application):
    env = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "orders.db"}


class Invoices(ProcessApplication):
    def policy(self, domain_event, processing_event):
        shipping = 0 if domain_event.cents >= 5000 else 499
        processing_event.collect_events(Invoice(domain_event.cents + shipping))


system = System([[Orders, Invoices]])

if __name__ == "__main__":
    import billing  # Stored events name their module, which must not be __main__.

    billing.Orders().save(billing.Order(1200), billing.Order(5000))
