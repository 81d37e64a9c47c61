"""Values and differences, as reports show them."""

import collections
import dataclasses
import enum
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pydantic
import pytest

from lzreplay._encoding import Difference, canonical_bytes, first_difference, render
from lzreplay.errors import ReplayFormatError
from tests.cases.value_pairs import REFUSED, STDLIB


@dataclasses.dataclass
class Line:
    sku: object
    qty: object = 1


class Status(enum.Enum):
    PAID = "paid"


def differ(expected, actual):
    return first_difference(canonical_bytes(expected), canonical_bytes(actual))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ([None, True, 1, 1.0, "a", b"a", 2**70], "[None, True, 1, 1.0, 'a', b'a', 1180591620717411303424]"),
        ({"b": (1,), "a": set(), 3: {2, 1}}, "{'a': set(), 'b': (1,), 3: {1, 2}}"),
        (Decimal("0.52"), "Decimal('0.52')"),
        (Fraction(1, 3), "Fraction(1, 3)"),
        (Line("a"), "Line(qty=1, sku='a')"),
        (collections.namedtuple("Point", "y x")(1, 2), "Point(y=1, x=2)"),
        (Status.PAID, "Status.PAID"),
        (UUID(int=5), repr(UUID(int=5))),
        (date(2030, 1, 2), "date('2030-01-02')"),
        (datetime(2030, 1, 2, tzinfo=UTC), "datetime('2030-01-02T00:00:00+00:00')"),
        (
            datetime(2030, 1, 2, tzinfo=ZoneInfo("Europe/Oslo"), fold=1),
            "datetime('2030-01-02T00:00:00+01:00', tzinfo=ZoneInfo('Europe/Oslo'), fold=1)",
        ),
        (timedelta(days=2, microseconds=1), "timedelta(days=2, microseconds=1)"),
        (collections.deque([1], 2), "deque([1], maxlen=2)"),
        (collections.Counter("a"), "Counter({'a': 1})"),
        (ValueError("declined", 2), "ValueError('declined', 2)"),
        (numpy.array([[1, 2]], "i2"), "array(shape=[1, 2], dtype='i2', [1, 2])"),
        (type("\x1b[2J", (), {})(), "'\\x1b[2J'()"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_render(value, text):
    assert render(canonical_bytes(value)) == text


def test_render_keeps_to_the_limit():
    assert render(canonical_bytes(list(range(9999))), 20) == "[0, 1, 2, 3, 4, 5..."


@pytest.mark.parametrize(
    ("expected", "actual", "found"),
    [
        (1, 1.0, ("", "1", "1.0")),
        ([0, Line({"k": (1, 2)})], [0, Line({"k": (1, 3)})], ("[1].sku['k'][1]", "2", "3")),
        ([1], [1, None], ("[1]", None, "None")),
        ({"a": 1, "b": 2}, {"b": 2}, ("['a']", "1", None)),
        ([1], (1,), ("", "[1]", "(1,)")),
        ({"a"}, {"a", "b"}, ("", "{'a'}", "{'a', 'b'}")),
        (set(range(999)), set(range(999)) - {700}, ("{700}", "700", None)),
        (collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1), (".keys()[0]", "'a'", "'b'")),
        (collections.Counter("a"), collections.Counter("aa"), ("['a']", "1", "2")),
        (Status.PAID, enum.Enum("Status", {"PAID": 2}).PAID, (".value", "'paid'", "2")),
        (numpy.zeros((2, 3)), numpy.eye(2, 3, 2), ("[0, 2]", "0.0", "1.0")),
        (ValueError("a"), ValueError("b"), (".args[0]", "'a'", "'b'")),
        ("\u00e9", "e\u0301", ("", "'\\xe9'", "'e\\u0301'")),
    ],
)
def test_first_difference(expected, actual, found):
    assert differ(expected, actual) == Difference(*found)


@pytest.mark.parametrize("at", [0, 150, 197, 198, 199, 5000, 9999])
def test_long_text_is_cut_around_the_difference(at):
    found = differ("x" * at + "A" + "x" * (9999 - at), "x" * at + "B" + "x" * (9999 - at))
    assert "A" in found.expected
    assert "B" in found.actual
    assert len(found.actual) <= 200


def test_two_values_that_print_alike_are_told_apart():
    found = differ(type("Decimal", (str,), {})("1"), Decimal("1"))
    assert found.expected == "Decimal('1')" != found.actual


@pytest.mark.parametrize("hide", [pydantic.SecretStr, lambda word: pydantic.AnyUrl(f"db://ann:{word}@host/")])
def test_a_secret_counts_but_is_neither_stored_nor_shown(hide):
    encoded = canonical_bytes(Line(hide("hunter2")))
    found = first_difference(encoded, canonical_bytes(Line(hide("hunter3"))))
    assert b"hunter" not in encoded
    assert (found.expected, found.actual) == ("<secret>", "<another secret>")


@pytest.mark.parametrize(
    "damaged",
    [
        b"",
        b"\xc1",
        b"\x01\x01",
        b"\xcc\x01",
        b"\x82\x02\x00\x01\x00",
        b"\xdd\xff\xff\xff\xff",
        b"\x91" * 999 + b"\0",
    ],
    ids=lambda damaged: damaged[:8].hex(),
)
def test_malformed_bytes_are_refused(damaged):
    with pytest.raises(ReplayFormatError):
        render(damaged)


def test_damaged_bytes_give_a_true_answer_or_a_typed_error():
    generator = random.Random(1)
    values = [case[1]() for case in STDLIB if case[3] != REFUSED] + [numpy.eye(2), numpy.array([None])] * 9
    samples = [encoded for encoded in map(canonical_bytes, values) if len(encoded) < 200]
    answered = 0
    for _ in range(20_000):
        original = generator.choice(samples)
        start, donor = generator.randrange(len(original)), generator.choice(samples)
        patch = generator.choice(
            [generator.randbytes(1), donor, donor[generator.randrange(len(donor)) :][:2]]
        )
        damaged = original[:start] + patch + original[start + generator.choice([0, 1, 1, 1, 2, 999]) :]
        try:
            found = first_difference(original, damaged)
        except ReplayFormatError:
            continue
        answered += 1
        assert render(damaged).isprintable()
        assert found is None if damaged == original else found.expected != found.actual
    assert answered > 1000
