"""A consumer of the outbox: what each customer owes."""


class Balances:
    def __init__(self):
        self.owed_cents = {}

    def apply(self, event):
        customer, cents = event.payload["customer"], event.payload["cents"]
        change = cents if event.name == "invoiced" else -cents
        self.owed_cents[customer] = self.owed_cents.get(customer, 0) + change
