import re

from lzreplay._encoding import SCHEMES
from lzreplay._encoding.reading.decoding import PARTS
from tests.support import ROOT

PAGE = ROOT / "docs" / "reference" / "encoding.md"


def test_the_page_specifies_every_kind():
    assert {*SCHEMES.values(), *PARTS} <= set(re.findall(r"`([\w-]+)`", PAGE.read_text(encoding="utf-8")))
