from collections import OrderedDict, deque, namedtuple

import numpy
import pytest

from lzreplay import canonical_bytes
from lzreplay._encoding.reading.decoding import abridged, decode
from lzreplay._encoding.reading.rendering import render, show

ROWS = {f"row {number}": {"tags": ["a"] * 300, "n": number} for number in range(300)}
Wide = namedtuple("Wide", [f"field{number}" for number in range(200, 0, -1)])


@pytest.mark.parametrize(
    "value",
    [
        ROWS,
        [0] * 5000,
        set(range(5000)),
        OrderedDict.fromkeys(range(5000, 0, -1), 1),
        deque(range(5000), maxlen=9000),
        (("x" * 5000,),),
        numpy.arange(5000),
        numpy.array(["a"] * 5000, dtype=object),
        Wide(*range(200)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_large_value_is_shown_as_if_all_of_it_had_been_read(value):
    encoded = canonical_bytes(value)
    assert render(encoded) == show(decode(encoded), 200)


def test_what_is_decoded_for_showing_does_not_grow_with_the_value():
    small, large = (len(abridged(canonical_bytes({"rows": [[1]] * size}), 67)) for size in (1000, 100_000))
    assert small == large
