"""A lending library. `python library.py` writes a few loans to library.db."""

from datetime import date, timedelta
from decimal import Decimal
from uuid import NAMESPACE_URL, UUID, uuid5

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event


class Loan(Aggregate):
    @staticmethod
    def create_id(title: str, lent_on: str) -> UUID:
        return uuid5(NAMESPACE_URL, f"/loans/{title}/{lent_on}")

    @event("Lent")
    def __init__(self, title: str, lent_on: str):
        self.title = title
        self.due_on = (date.fromisoformat(lent_on) + timedelta(days=21)).isoformat()
        self.fine = Decimal("0.00")

    @event("Returned")
    def give_back(self, on: str):
        days_late = (date.fromisoformat(on) - date.fromisoformat(self.due_on)).days
        self.fine = Decimal("0.20") * max(0, days_late)


class Library(Application):
    pass


if __name__ == "__main__":
    import library  # Stored events name their module, which must not be __main__.

    app = library.Library({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "library.db"})
    for title, returned_on in [("Emma", "2025-03-10"), ("Ulysses", "2025-04-01"), ("Beloved", "2025-03-22")]:
        loan = library.Loan(title, "2025-03-01")
        loan.give_back(returned_on)
        app.save(loan)
    app.close()
