"""Capturing a suite's logs, and collecting the config."""

from lzreplay.pytest_plugin.capture import file_stem

SHOP = """
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate

class Order(Aggregate):
    def __init__(self, total):
        self.total = total

class Shop(Application):
    pass
"""
SUITE = """
import pytest
from shop import Order, Shop

@pytest.mark.parametrize("name", ["../a", "../A"])
def test_order(name):
    Shop().save(Order(5))

def test_nothing():
    pass
"""


def test_each_test_has_a_file_name_of_its_own():
    assert file_stem("tests/test_shop.py::test_order") == "tests.test_shop.test_order"
    ids = [f"t.py::test{end}" for end in ("", "A", "a", "[a/b]", "[a.b]", "[*]", "x" * 300, "x" * 301)]
    stems = [file_stem(one) for one in ids]
    assert len({stem.lower() for stem in stems}) == len(ids)
    assert all(len(stem) < 150 and not {*stem} & {*"/*["} for stem in stems)


def test_what_workers_capture_is_a_source_for_the_collected_config(pytester):
    pytester.makepyfile(shop=SHOP, test_shop=SUITE)
    captured = pytester.runpytest_subprocess("--lzreplay-capture", "replay", "-n", "1")
    captured.assert_outcomes(passed=3)
    captured.stdout.fnmatch_lines(["lzreplay: captured 2 files in replay/shop"])

    config = "[checks.shop]\nsubject = 'shop:Shop'\nsource = 'replay/shop'\nfingerprint = 'none.lzfp'\n"
    pytester.makefile(".toml", lzreplay=config + "[checks.misspelt]\nsubjct = 'shop:Shop'")
    collected = pytester.runpytest("--lzreplay-checks", "-v")
    collected.assert_outcomes(passed=4, failed=2)
    collected.stdout.fnmatch_lines(
        [
            "lzreplay.toml::shop[[]verify] FAILED*",
            "lzreplay.toml::shop[[]prove] PASSED*",
            "*lzreplay record shop",
        ]
    )
    pytester.runpytest("lzreplay.toml::misspelt[check]").assert_outcomes(failed=1)


def test_a_capture_of_nothing_says_so(pytester):
    pytester.makepyfile(test_idle="def test_nothing(): pass")
    pytester.runpytest_subprocess("--lzreplay-capture=replay").stdout.fnmatch_lines(
        ["*nothing was captured*"]
    )
