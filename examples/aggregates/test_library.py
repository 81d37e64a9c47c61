from library import Library, Loan
from lzreplay_adapters.aggregates import check_saves


def test_a_late_return_is_fined():
    app = Library()
    with check_saves(app):
        loan = Loan("Emma", "2025-03-01")
        loan.give_back("2025-03-27")
        app.save(loan)
    assert str(loan.fine) == "1.00"
