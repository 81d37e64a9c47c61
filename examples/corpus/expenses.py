"""Expense claims, as an ordinary `eventsourcing` application that knows nothing of lzreplay."""

from decimal import Decimal
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

RECEIPT_NEEDED_ABOVE = Decimal("100.00")
PER_KILOMETRE = Decimal("0.30")


class ReceiptMissing(Exception):
    pass


class OwnClaim(Exception):
    pass


class WrongStage(Exception):
    pass


class Claim(Aggregate):
    @event("Filed")
    def __init__(self, claimant: str, amount: Decimal):
        self.claimant = claimant
        self.amount = amount
        self.has_receipt = False
        self.stage = "filed"

    @event("ReceiptAttached")
    def attach_receipt(self):
        self.has_receipt = True

    @event("Approved")
    def approve(self, approver: str):
        if self.stage != "filed":
            raise WrongStage(self.stage)
        if approver == self.claimant:
            raise OwnClaim(approver)
        if self.amount > RECEIPT_NEEDED_ABOVE and not self.has_receipt:
            raise ReceiptMissing(self.amount)
        self.stage = "approved"

    @event("Paid")
    def pay(self):
        if self.stage != "approved":
            raise WrongStage(self.stage)
        self.stage = "paid"


class Expenses(Application):
    def file(self, claimant: str, amount: Decimal, kilometres: int = 0) -> UUID:
        claim = Claim(claimant, amount + kilometres * PER_KILOMETRE)
        self.save(claim)
        return claim.id

    def attach_receipt(self, claim_id: UUID) -> None:
        claim = self.repository.get(claim_id)
        claim.attach_receipt()
        self.save(claim)

    def approve(self, claim_id: UUID, approver: str) -> None:
        claim = self.repository.get(claim_id)
        claim.approve(approver)
        self.save(claim)

    def pay(self, claim_id: UUID) -> None:
        claim = self.repository.get(claim_id)
        claim.pay()
        self.save(claim)
