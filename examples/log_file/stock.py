"""A read model: how many of each item are on the shelf."""

from collections import Counter


class Stock:
    def __init__(self):
        self.on_hand = Counter()

    def apply(self, event):
        sign = {"received": 1, "shipped": -1}[event.name]
        self.on_hand[event.payload["sku"]] += sign * event.payload["quantity"]
