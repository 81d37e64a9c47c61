"""A refund that waits for approval. histories/ holds two of its runs, as a server recorded them."""

import contextlib
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow

FEE_CENTS = 250


@dataclass
class Payment:
    account: str
    cents: int


@workflow.defn
class Refund:
    def __init__(self) -> None:
        self.approver: str | None = None
        self.points_taken_back = 0

    @workflow.run
    async def run(self, account: str, cents: int) -> str:
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(lambda: self.approver is not None, timeout=timedelta(days=3))
        if self.approver is None:
            return "expired"
        payment = Payment(account, cents - FEE_CENTS)
        await workflow.execute_activity("pay", payment, start_to_close_timeout=timedelta(seconds=30))
        self.points_taken_back = cents // 100
        return "paid"

    @workflow.signal
    def approve(self, name: str) -> None:
        self.approver = name
