from contextlib import closing

import pytest
from eventsourcing.system import SingleThreadedRunner

from tests.followers import billing


def on_sqlite(folder):
    names = ("Orders", "Payments", "Invoices", "Revenue", "Debts", "Takings", "Sales")
    files = {f"{name.upper()}_SQLITE_DBNAME": str(folder / f"{name.lower()}.db") for name in names}
    return {"PERSISTENCE_MODULE": "eventsourcing.sqlite", **files}


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    """Orders of 100, 250 and 70, at positions 1, 3 and 5. Each is shipped and paid before the next."""
    folder = tmp_path_factory.mktemp("stores")
    runner = SingleThreadedRunner(billing.chain, on_sqlite(folder))
    runner.start()
    with closing(billing.Payments(on_sqlite(folder))) as payments:
        for cents in (100, 250, 70):
            order = billing.Order(cents)
            order.ship()
            runner.get(billing.Orders).save(order)
            payments.save(billing.Payment(order.id, cents))
    runner.stop()
    return folder


@pytest.fixture
def orders(stores):
    return stores / "orders.db"


@pytest.fixture
def plant(monkeypatch):
    """Only the second order is charged wrongly."""
    return lambda: monkeypatch.setattr(billing, "owed", lambda cents: min(cents, 200))
