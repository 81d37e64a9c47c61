"""The demo's application: savings accounts that earn interest."""

from datetime import date
from decimal import ROUND_HALF_EVEN, Decimal
from pathlib import Path
from uuid import NAMESPACE_URL, UUID, uuid5

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

CENT = Decimal("0.01")


class Account(Aggregate):
    @staticmethod
    def create_id(number: str) -> UUID:
        return uuid5(NAMESPACE_URL, f"/accounts/{number}")

    @event("Opened")
    def __init__(self, number: str) -> None:
        self.number = number
        self.balance = Decimal("0.00")
        self.closed_on: date | None = None

    @event("Deposited")
    def deposit(self, amount: Decimal) -> None:
        self.balance += amount

    @event("InterestPaid")
    def pay_interest(self, rate: Decimal) -> None:
        self.balance += (self.balance * rate).quantize(CENT, ROUND_HALF_EVEN)

    @event("Closed")
    def close(self, day: str) -> None:
        self.closed_on = date.fromisoformat(day)


class Bank(Application):  # type: ignore[type-arg]
    pass


def fill_store() -> None:
    store = Path("replay/bank/bank.db")
    store.parent.mkdir(parents=True)
    bank = Bank({"BANK_PERSISTENCE_MODULE": "eventsourcing.sqlite", "BANK_SQLITE_DBNAME": str(store)})
    for number in range(40):
        account = Account(f"A-{number}")
        account.deposit(Decimal("100.00") + number * Decimal("0.25"))
        account.pay_interest(Decimal("0.01"))
        account.deposit(Decimal("20.00"))
        if number % 5 == 0:
            account.close("2024-06-28")
        bank.save(account)
    bank.close()
