import pytest

from lzreplay.encoding import canonical_bytes, canonical_digest
from lzreplay.errors import ReplayEncodingError
from tests.cases.value_pairs import REFUSED, SAME, STDLIB, THIRD_PARTY


@pytest.mark.parametrize("case", STDLIB + THIRD_PARTY, ids=lambda case: case[0])
def test_verdict(case):
    _, left, right, expect = case
    if expect == REFUSED:
        with pytest.raises(ReplayEncodingError):
            canonical_digest(left())
        return
    assert (canonical_bytes(left()) == canonical_bytes(right())) == (expect == SAME)
    assert (canonical_digest(left()) == canonical_digest(right())) == (expect == SAME)
