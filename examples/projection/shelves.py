"""A projection of the whole log of the library in examples/aggregates."""


class Shelves:
    def __init__(self):
        self.on_loan = {}
        self.returned = []

    def apply(self, event):
        loan_id = event.payload.originator_id
        if event.name == "Loan.Lent":
            self.on_loan[loan_id] = event.payload.title
        elif event.name == "Loan.Returned":
            self.returned.append(self.on_loan.pop(loan_id))
