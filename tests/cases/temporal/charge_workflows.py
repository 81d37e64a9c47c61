"""Workflows whose activity takes a dataclass. `charges/` holds a run of each."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow

SOON = timedelta(seconds=30)


@dataclass
class Charge:
    email: str
    cents: int


def charge(email, cents):
    return workflow.execute_activity("charge", Charge(email, cents), start_to_close_timeout=SOON)


@workflow.defn
class Order:
    def __init__(self):
        self.status = "new"

    @workflow.run
    async def run(self, email: str, cents: int) -> str:
        receipt = await charge(email, cents)
        self.status = "paid"
        await workflow.sleep(1)
        return receipt


@workflow.defn
class Pair:
    @workflow.run
    async def run(self, email: str) -> None:
        await asyncio.gather(charge(email, 100), charge(email, 250))
