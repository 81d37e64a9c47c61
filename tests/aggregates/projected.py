"""An account with no `mutate`, and the ways in which people write its projector."""

from dataclasses import dataclass
from functools import reduce
from uuid import UUID

from eventsourcing.application import Application

ACCOUNT_ID = UUID(int=1)


@dataclass(frozen=True)
class Paid:
    originator_id: UUID
    originator_version: int
    amount: int


class Account:
    balance = 0
    fee_from = None

    def apply(self, event):
        has_fee = self.fee_from is not None and self.balance >= self.fee_from
        self.balance += event.amount - has_fee
        return self


class Bank(Application):
    pass


def bank_with(*amounts, env=None):
    bank = Bank(env)
    bank.save(*(Paid(ACCOUNT_ID, version, amount) for version, amount in enumerate(amounts, 1)))
    return bank


def ordinary(account, events):
    return reduce(Account.apply, events, account or Account())


def ignoring_its_first_argument(_, events):
    return reduce(Account.apply, events, Account())


def taking_next(account, events):
    return reduce(Account.apply, events, account or Account().apply(next(events)))


def with_a_local_total(account, events):
    account, total = account or Account(), 0
    for event in events:
        account.balance = total
        total = account.apply(event).balance
    return account
