"""A car rental firm. `fill.py` writes its store, in which some handlers and branches are never reached."""

from decimal import Decimal

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

DAY_CENTS = {"small": 3900, "family": 5900, "van": 8900, "luxury": 19900}
VAT_PERCENT = {"DE": 19, "FR": 20, "IT": 22, "CH": 8, "NO": 25}
FREE_KM_A_DAY = 250


def with_vat(cents, country):
    return cents + cents * VAT_PERCENT.get(country, 0) // 100


def fuel_cents(missing_litres):
    if missing_litres <= 2:
        return 0
    return int(missing_litres * Decimal("215.5")) + 1500


class Rental(Aggregate):
    class Booked(Aggregate.Created):
        class_version = 3
        country: str
        car: str
        days: int
        driver: dict
        coupon: str | None

        @staticmethod
        def upcast_v1_v2(state):
            state["days"] = (state.pop("hours") + 23) // 24

        @staticmethod
        def upcast_v2_v3(state):
            state["driver"] = {"age": state.pop("age")}
            state["coupon"] = None

    class Returned(Aggregate.Event):
        class_version = 2
        km: int
        missing_litres: Decimal
        hours_late: int

        @staticmethod
        def upcast_v1_v2(state):
            state["km"] = round(state.pop("miles") * 1.609)

    @event(Booked)
    def __init__(self, country, car, days, driver, coupon):
        self.country, self.days = country, days
        self.status = "booked"
        self.extras, self.flags = {}, []
        self.paid = 0
        self.due = DAY_CENTS[car] * days
        if days >= 7:
            self.due -= self.due // 10
        if driver["age"] < 25 and car != "small":
            self.due += 1200 * min(days, 10)
        if driver.get("licence", country) != country:
            self.flags.append("foreign licence")
        if coupon == "WELCOME":
            self.due = max(self.due - 5000, 0)
        elif coupon == "STAFF":
            self.due //= 2

    @event("ExtraAdded")
    def add_extra(self, name, count):
        self.extras[name] = self.extras.get(name, 0) + count
        if name == "snow chains" and self.country in ("CH", "NO"):
            return
        self.due += 700 * count

    @event("PickedUp")
    def pick_up(self, station):
        self.status = "out"
        if station.startswith("airport"):
            self.due += 2500

    @event("Extended")
    def extend(self, days):
        self.days += days
        self.due += 6500 * days
        if self.days > 28:
            self.flags.append("long term")

    @event("Damaged")
    def report_damage(self, parts):
        cost = sum(part["cents"] for part in parts if not part.get("worn"))
        excess = 0 if "insurance" in self.extras else 95000
        self.due += min(cost, excess)
        if cost > 2000000:
            self.status = "written off"

    @event(Returned)
    def give_back(self, km, missing_litres, hours_late):
        over = km - FREE_KM_A_DAY * self.days
        if over > 0:
            self.due += over * 30
        self.due += fuel_cents(missing_litres)
        if hours_late > 1:
            self.due += min(hours_late * 1500, 9000)
        self.due = with_vat(self.due, self.country)
        self.status = "returned"

    @event("Paid")
    def pay(self, cents, method):
        self.paid += cents
        if method == "cash" and cents >= 100000:
            self.flags.append("large cash payment")
        if method == "cheque":
            self.due += 500
        if self.status == "returned" and self.paid >= self.due:
            self.status = "settled"

    @event("Cancelled")
    def cancel(self, hours_before, reason):
        self.status = "cancelled"
        if hours_before >= 48 or reason == "illness":
            self.due = 0
        else:
            self.due = self.due // 4

    @event("Stolen")
    def report_theft(self, case):
        self.flags.append(case)
        self.due += 150000


class Member(Aggregate):
    @event("Joined")
    def __init__(self, email, referrer):
        self.domain = email.split("@")[1].lower()
        self.points = 500 if referrer is not None else 0
        self.tier = "basic"
        self.recent = []

    @event("Earned")
    def earn(self, cents):
        self.points += cents // 100 * (2 if self.tier == "gold" else 1)
        self.recent = [*self.recent, cents][-5:]
        if self.points >= 5000:
            self.tier = "gold"
        elif self.points >= 1500 and self.tier == "basic":
            self.tier = "silver"

    @event("Redeemed")
    def redeem(self, points):
        self.points = max(self.points - points, 0)

    @event("Merged")
    def merge(self, points):
        self.points += points
        self.tier = "merged"


class Rentals(Application):
    pass
