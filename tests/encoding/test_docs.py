import doctest
import re

from lzreplay._encoding import SCHEMES
from lzreplay._encoding.reading.decoding import PARTS
from tests.support import ROOT

PAGE = ROOT / "docs" / "encoding.md"


def test_the_examples_run():
    options = {"module_relative": False, "optionflags": doctest.ELLIPSIS, "encoding": "utf-8"}
    failed, attempted = doctest.testfile(str(PAGE), **options)
    assert attempted > 10
    assert not failed


def test_the_page_specifies_every_kind():
    assert {*SCHEMES.values(), *PARTS} <= set(re.findall(r"`([\w-]+)`", PAGE.read_text(encoding="utf-8")))
