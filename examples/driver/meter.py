import os

from machines import Machine


class Meter(Machine):
    cents = 0

    def on_used(self, units):
        self.cents += units * int(os.environ.get("RATE", "3"))
