"""Which lines each kind of edit counts as, and whether they were reached."""

import importlib
import sys

import pytest

from lzreplay._proof.comparison.changed_lines import Change
from lzreplay._proof.revision.old_code import OldCode
from lzreplay._reach.reach import Reach
from lzreplay._reach.tracer import ReachTracer, Tracing
from tests.support import git

RULES = """\
from dataclasses import dataclass
from enum import Enum, auto
from functools import singledispatch, wraps

from temporalio import activity, workflow
from pydantic import BaseModel, field_validator

RATE = 19
PENALTY = 7
LIMIT = 100
DOUBLE = PENALTY * 2
BY_KIND = {}

SIGNS = {
    "paid": 31,
    "late": 32,
}
DAYS = {
    "paid": 33,
    "late": 34,
}
RARE = 35

class Reason(Enum):
    FRAUD = "fraud"
    ERROR = "error"

@dataclass
class Address:
    country: str = "DE"
    def __post_init__(self):
        self.country = self.country.upper()

class Claim(BaseModel):
    cents: int
    to: "Address | None" = None
    @field_validator("cents")
    def at_most(cls, cents):
        assert cents < 36

@dataclass
class Receipt:
    number: int = 37

class Mailer:
    def __init__(self):
        self.port = 38

    def send(self):
        return 39

def table():
    return {"a": 1, "b": 61}

TABLE = table()

def fines():
    return [8]

FINES = fines()

def tax(cents):
    return cents * RATE // 100

def fine(cents):
    return cents + DOUBLE

def interest(cents):
    return cents * 3 + FINES[0]

def logged(function):
    @wraps(function)
    def wrapper(*arguments):
        return function(*arguments)
    return wrapper

def handles(kind):
    def keep(function):
        BY_KIND[kind] = function
        return function
    return keep

@handles("gift")
def gift(cents):
    return cents - 11

@singledispatch
def weigh(thing):
    return 0

@weigh.register
def _(thing: bytes):
    return 12

class Level(Enum):
    LOW = auto()
    HIGH = auto()

UNDO = "refund"

@activity.defn(name=UNDO)
@logged
def undo(): return 62

@activity.defn(name="ship")
def ship(): return 63

@workflow.defn(name="Audit")
class Audit:
    @workflow.run
    async def run(self): return 64

BANDS = [
    (500, 65),
    (900, 66),
]
STEP = 67

def band(cents, scale=68, *, step=STEP, floor=69):
    for most, number in BANDS:
        if cents < most:
            return number

class Fee:
    def due(self): return 70

class LateFee(Fee):
    def due(self): return 71
    def __sub__(self, other): return 72

class Line:
    def __init__(self, cents):
        self.cents = cents
    def total(self):
        return self.cents * 13
    @property
    def net(self):
        return self.cents - 14
    def __repr__(self):
        return "a line"
"""
ORDERS = '''\
import till_hooks
import till_rules
from till_hooks import low as fee, paid as hook
from till_rules import BY_KIND, LIMIT, TABLE, Line, fine, logged, tax, weigh

def activity(function):
    return function

@activity
def charge(cents):
    return cents + 15

class Order:
    FEE = 5
    GRACE = 6

    def apply(self, name, cents):
        getattr(self, f"on_{name}")(cents)
        self.seen = [getattr(self, one) for one in ["total"]]
        getattr(till_hooks, name)()
        if cents < -40: self.overdrawn = 41
        if cents > 42: self.is_big = 43
        self.grade = 44 if cents < 9 else 45
        self.note = cents or till_rules.RARE + 46
        self.doubles = [one * 47 for one in ()]
        self.sign = till_rules.SIGNS[name] + till_rules.DAYS["paid"] + hook()
        self.why = till_rules.Reason("error"), till_rules.Mailer.send
        if isinstance(cents, till_rules.Receipt):
            self.owed = till_rules.Claim(cents=fee())

    @property
    def owed(self):
        return 0

    @owed.setter
    def owed(self, claim):
        self.claim = claim, 48

    def on_paid(self, cents, tip=0):
        """Take the money."""
        self.total = tax(cents) + self.FEE + TABLE["a"] + weigh(cents)
        self.kinds = set()
        self.step = till_rules.band(cents, 1, step=2), till_rules.ship
        self.kinds.add(BY_KIND.get("none"))
        self.size = (
            "large"
            if cents > 1000
            else "small"
        )
        self.limits = max(
            1,
            2,
        )
        self.codes = [
            21,
            22,
        ]
        self.order = sorted([], key=lambda line: line + 16)
        self.later = repr(charge)
        def rounded():
            return 17
        if (
            cents < 0
        ):
            self.total = till_rules.interest(cents)
            self.owes = True
        elif cents == 0:
            self.total = None
        else:
            self.paid = True
        try:
            self.share = 100 / cents
        except ZeroDivisionError:
            self.share = 18

    @logged
    def on_late(self, cents, days=1):
        self.total = fine(cents) + self.GRACE
        self.lines = [Line(cents)]
        self.rest = till_rules.band(cents), till_rules.LateFee().due() - tax(1), TABLE["b"]
        self.next = till_rules.undo, till_rules.Audit.run, till_rules.Level.HIGH, till_rules.Level.LOW
        self.sum = self.lines[0].total()

    def on_lost(self, cents): self.lost = True

    def add(self, cents):
        assert cents < LIMIT
'''
HOOKS = "def paid(): return 51\ndef late(): return 52\ndef low(): return 53\ndef high(): return 54\n"
FINE = "def fine(cents):\n    return cents + DOUBLE\n"
LOST = "    def on_lost(self, cents): self.lost = True\n"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    git("init", "-q", cwd=(folder := tmp_path_factory.mktemp("checkout")))
    return folder


def replayed(folder, files, tracing):
    reach = Reach()
    with pytest.MonkeyPatch.context() as patches, ReachTracer(tracing or Tracing("lines", ())) as tracer:
        patches.syspath_prepend(folder)
        patches.setattr(sys, "dont_write_bytecode", True)
        try:
            # Under the tracer, as in a sandbox.
            importlib.import_module("till_orders").Order().apply("paid", 200)
        finally:
            for name in files:
                sys.modules.pop(name, None)
        reach.trace = tracer.take()
    return reach


@pytest.fixture
def changed(checkout, tmp_path, monkeypatch):
    """The text of the reached and of the unreached lines, with `-` before a deleted one."""

    def changed(*edits, files=None):
        old = {"till_rules": RULES, "till_orders": ORDERS, "till_hooks": HOOKS}
        new = dict(files or old)
        for before, after in zip(edits[::2], edits[1::2], strict=True):
            (name,) = (name for name, text in new.items() for _ in range(text.count(before)))
            new[name] = new[name].replace(before, after)
        for stale in checkout.glob("*.py"):
            stale.unlink()
        for folder, side in ((tmp_path, old), (checkout, new)):
            for name, text in side.items():
                (folder / f"{name}.py").write_bytes(text.encode())
        change = Change(OldCode("HEAD", "", str(checkout), str(tmp_path)))
        reaches = (
            replayed(tmp_path, old, change.tracing(old=True)),
            replayed(checkout, new, change.tracing(old=False)),
        )
        monkeypatch.syspath_prepend(checkout)
        lines = change.lines(*reaches)
        return tuple(
            [("-" if line.is_deleted else "") + line.text.strip() for line in some]
            for some in (lines.reached, lines.unreached)
        )

    return changed


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"large"', '"huge"'),
        ("self.owes = True", "self.owes = False"),
        ("self.total = None", "pass"),
        ("self.share = 18", "self.share = 0"),
        ("except ZeroDivisionError:", "except KeyError:"),
        ("line + 16", "line - 16"),
        ("return 17", "return 0"),
        ("self.lost = True", "self.lost = 1 / 0"),
        ("days=1", "days=2"),
        ("def on_late(", "def on_overdue("),
        ("@logged\n    def", "@activity\n    def"),
        ("GRACE = 6", "GRACE = 0"),
        ("PENALTY = 7", "PENALTY = 0"),
        ("cents + DOUBLE", "cents - DOUBLE"),
        ("cents * 3", "cents * 4"),
        ("return function(*arguments)", "return function()"),
        ("[8]", "[9]"),
        ("cents - 11", "cents"),
        ("return 12", "return 1"),
        ("self.cents = cents", "self.cents = 0"),
        ("self.cents * 13", "self.cents"),
        ("self.cents - 14", "self.cents + 1"),
        ("= 41", "= 0.41"),
        ("44 if", "0.44 if"),
        ("+ 46", "- 46"),
        ("* 47", "* 0.47"),
        ("RARE = 35", "RARE = 0"),
        ("claim, 48", "claim, 0"),
        ("cents < 36", "cents < 0"),
        ("country.upper()", "country.lower()"),
        ('str = "DE"', 'str = "FR"'),
        ("int = 37", "int = 0"),
        ('= "fraud"', '= "scam"'),
        ("return 52", "return 0"),
        ("low as fee", "high as fee"),
        ('"late": 32', '"late": 0'),
        ('"late": 34', '"late": 0'),
        ('"b": 61', '"b": 0'),
        ("name=UNDO", 'name="undo"'),
        ('= "refund"', '= "undo"'),
        ('name="Audit"', 'name="Review"'),
        ("900, 66", "900, 0"),
        ("scale=68", "scale=0"),
        ("STEP = 67", "STEP = 0"),
        ("def due(self): return 71", "def owed(self): return 71"),
        ("def __sub__", "def minus"),
    ],
)
def test_an_edit_that_did_not_run_is_unreached(changed, before, after):
    reached, [line] = changed(before, after)
    assert not reached
    assert after.splitlines()[0] in line


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"small"', '"tiny"'),
        ("cents > 1000", "cents >= 1000"),
        ("    2,", "    3,"),
        ("22,", "23,"),
        ("cents < 0", "cents < -1"),
        ("elif cents == 0", "elif cents == 1"),
        ("self.paid = True", "self.paid: bool = 1"),
        ("tip=0", "tip=1"),
        ("FEE = 5", "FEE = 4"),
        ("RATE = 19", "RATE = 20"),
        ("RATE // 100", "RATE / 100"),
        (" + weigh(cents)", ""),
        ("< -40", "< -4"),
        ("= 43", "= 0.43"),
        ("else 45", "else 0.45"),
        ("paid as hook", "high as hook"),
        ('"paid": 33', '"paid": 0'),
        ('"a": 1', '"a": 2'),
        ('name="ship"', 'name="send"'),
        ("500, 65", "500, 0"),
        ("floor=69", "floor=0"),
        ("def apply(self, name, cents", "def apply(self, name, cents, rush=False"),
    ],
)
def test_an_edit_that_ran_is_reached(changed, before, after):
    [line], unreached = changed(before, after)
    assert not unreached
    assert after.strip() in line


@pytest.mark.parametrize(
    "edits",
    [
        ("self.owes = True", "self.owes = True  # For now.\n\n"),
        ("Take the money.", "Take it all."),
        ("days=1):", 'days: int = 1) -> None:\n        """Late."""'),
        ("self.total = fine(cents) + self.GRACE", "self.total: int = (\n fine(cents)\n + self.GRACE\n)"),
        ('"large"', "'lar' 'ge'"),
        (FINE, "", "class Line:", FINE + "class Line:"),
        (FINE, "", "fine, ", "", "class Order:", "from till_rules import DOUBLE\n" + FINE + "class Order:"),
        ("cents < LIMIT", "cents <= LIMIT"),
        ("LIMIT = 100", "LIMIT = 1"),
        ("cents + 15", "cents"),
        ("port = 38", "port = 0"),
        ("import singledispatch, wraps", "import cache, singledispatch, wraps"),
        ('"a line"', '"one line"'),
        ("def table():", "def table(unused=None):"),
        ("return 62", "return 0"),
        ("    HIGH = auto()\n", "    HIGH = auto()\n    TOP = auto()\n"),
        (LOST, LOST + "    def cancel(self):\n        self.apply('lost', 0)\n"),
    ],
)
def test_an_edit_that_leaves_replay_code_as_it_was_counts_for_nothing(changed, edits):
    assert changed(*edits) == ([], [])


def test_a_deleted_line_was_reached_if_the_revision_ran_it(changed):
    assert changed("            self.owes = True\n", "", "            22,\n", "", LOST, "") == (
        ["-22,"],
        ["-self.owes = True", "-" + LOST.strip()],
    )
    assert changed("        elif cents == 0:\n            self.total = None\n", "")[1] == [
        "-self.total = None"
    ]


def test_a_name_that_is_gone_is_unreached_while_idle_code_uses_it(changed):
    renamed = ("def band(", "def tier(", "band(cents, 1", "tier(cents, 1")
    assert changed(*renamed)[1] == ["def tier(cents, scale=68, *, step=STEP, floor=69):"]
    [idle] = changed(*renamed, "band(cents),", "tier(cents),")[1]
    assert idle.startswith("self.rest")
    [idle] = changed("tax, weigh", "weigh", "= tax(cents)", "= till_rules.tax(cents)")[1]
    assert idle.startswith("self.rest")


def test_a_new_enum_member_renumbers_those_after_it(changed):
    assert changed("    HIGH =", "    MIDDLE = auto()\n    HIGH =") == ([], ["HIGH = auto()"])


def test_renaming_a_table_leaves_its_rows_unchanged(changed):
    reached, unreached = changed("DAYS = ", "TERMS = ", ".DAYS", ".TERMS")
    assert (len(reached), unreached) == (2, [])


def test_a_field_that_moves_to_another_class_has_changed(changed):
    number = "    number: int = 37\n"
    edits = (number, "    pass\n", '    country: str = "DE"\n', f'    country: str = "DE"\n{number}')
    assert changed(*edits) == ([], [number.strip()])


def test_fields_that_swap_places_have_changed(changed):
    fields = ["cents: int", 'to: "Address | None" = None']
    assert changed("\n    ".join(fields), "\n    ".join(fields[::-1])) == ([], fields[::-1])


def test_a_statement_that_moves_into_a_branch_has_changed(changed):
    paid = "        self.later = repr(charge)\n"
    assert changed(paid, "        if not cents:\n    " + paid) == (["if not cents:"], [paid.strip()])


def test_new_renamed_and_reencoded_files(changed):
    files = {
        "till_prices": RULES.replace("\n", "\r\n"),
        "till_orders": ORDERS.replace("till_rules", "till_prices").replace("till_prices.", "till_rules."),
        "till_hooks": HOOKS,
        "till_extra": "def bonus():\n    return 1\n\ndef unused():\n    return 2\n",
        "test_till": "from till_orders import Order\n\ndef total():\n    assert Order()\n",
    }
    edits = ["import till_prices", "import till_prices as till_rules", "cents * 3", "cents * 4"]
    edits += ["self.owes = True", "from till_extra import bonus; self.owes = bonus()"]
    assert changed(*edits, files=files) == (
        [],
        ["return 1", "from till_extra import bonus; self.owes = bonus()", "return cents * 4 + FINES[0]"],
    )
