"""A leader with one follower of each kind. Each goes through `owed`, where the tests plant their bug."""

from uuid import NAMESPACE_URL, uuid4, uuid5

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from eventsourcing.system import Follower, ProcessApplication, System


def owed(cents):
    return cents


class Order(Aggregate):
    @event("Placed")
    def __init__(self, cents):
        self.cents = cents

    @event("Shipped")
    def ship(self):
        pass


class Payment(Aggregate):
    @event("Made")
    def __init__(self, order_id, cents):
        self.order_id, self.cents = order_id, cents


class Invoice(Aggregate):
    @event("Raised")
    def __init__(self, cents, reference):
        self.cents, self.reference = cents, reference

    @property
    def days_to_pay(self):
        return 30


class Account(Aggregate):
    @staticmethod
    def create_id(name):
        return uuid5(NAMESPACE_URL, name)

    def __init__(self, name):
        self.cents = 0

    @event("Added")
    def add(self, cents):
        self.cents += cents


class Orders(Application):
    pass


class Payments(Application):
    pass


class Invoices(ProcessApplication):
    def policy(self, domain_event, processing_event):
        if isinstance(domain_event, Order.Placed):
            processing_event.collect_events(Invoice(owed(domain_event.cents), uuid4()))


class Revenue(Follower):
    snapshotting_intervals = {Account: 2}  # noqa: RUF012

    def policy(self, domain_event, processing_event):
        id = Account.create_id("revenue")
        account = self.repository.get(id) if id in self.repository else Account("revenue")
        account.add(owed(getattr(domain_event, "cents", 0)))
        processing_event.collect_events(account)


class Debts(Follower):
    """A payment must come after its order."""

    def policy(self, domain_event, processing_event):
        if isinstance(domain_event, Order.Placed):
            account = Account(str(domain_event.originator_id))
            account.add(domain_event.cents)
            processing_event.collect_events(account)
        elif isinstance(domain_event, Payment.Made):
            account = self.repository.get(Account.create_id(str(domain_event.order_id)))
            account.add(-owed(domain_event.cents))
            processing_event.collect_events(account)


chain = System([[Orders, Invoices, Revenue]])
joined = System([[Orders, Debts], [Payments, Debts]])
