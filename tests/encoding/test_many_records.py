"""A change among many records reaches the verdict, and the way in which it was made does not."""

from dataclasses import dataclass

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayLog

NAMES = ["added"] * 20 + ["more", "more", "unknown_sku", "more"]
LOG = ReplayLog.from_records((name, f"sku{number}") for number, name in enumerate(NAMES))


@dataclass
class Line:
    sku: str
    quantity: int


def order_that(on_unknown_sku):
    class Order:
        def __init__(self):
            self.lines = []

        def apply(self, event):
            if event.name == "added":
                self.lines.append(Line(event.payload, 1))
            elif event.name == "more":
                self.lines[0].quantity += 1
            else:
                on_unknown_sku(self.lines)

    return ReplayHarness(Order)


@pytest.mark.parametrize("stranger", [None, 0, "", 0.5, (), []], ids=repr)
def test_a_member_of_another_type_among_records_is_a_divergence(stranger):
    fingerprint = order_that(lambda lines: None).record(LOG)
    with pytest.raises(ReplayDivergenceError) as raised:
        order_that(lambda lines: lines.append(stranger)).verify(LOG, fingerprint)
    assert [(found.seq, found.label) for found in raised.value.divergences] == [(22, "lines")]


def test_records_that_are_replaced_by_copies_are_no_divergence():
    def copy_and_append(lines):
        lines[:] = [*(Line(**vars(line)) for line in lines), None]

    fingerprint = order_that(lambda lines: lines.append(None)).record(LOG)
    assert order_that(copy_and_append).verify(LOG, fingerprint)
