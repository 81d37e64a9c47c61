"""Every pytest run imports our plugins, however old its pluggy is."""

import subprocess
import sys

IMPORT_THEM = """
from importlib.metadata import distribution
import pytest

marker = pytest.hookimpl

def as_in_pluggy_1_0(function=None, *, wrapper=None, **options):
    assert wrapper is None, "pluggy 1.0 has no such option"
    return marker(function, **options)

pytest.hookimpl = as_in_pluggy_1_0
for entry in distribution("lzreplay").entry_points.select(group="pytest11"):
    for name in getattr(entry.load(), "pytest_plugins", []):
        __import__(name)
    print(entry.name)
"""


def test_the_plugins_load_without_the_newer_kind_of_hook_wrapper():
    loaded = subprocess.check_output([sys.executable, "-c", IMPORT_THEM], text=True)
    assert sorted(loaded.split()) == ["lzreplay", "lzreplay_saves"]
