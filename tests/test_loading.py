import os
import py_compile
import sys
from importlib.machinery import SourceFileLoader

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplayLog

TILL = """
class Till:
    def apply(self, event):
        from late_rates import RATE
        self.tax = RATE
"""


def test_a_late_import_skips_stale_bytecode_and_importlib_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "late_till.py").write_text(TILL)
    rates, log = tmp_path / "late_rates.py", ReplayLog.from_records([("sale", None)])
    rates.write_text("RATE = 2")
    os.utime(rates, (1000.1, 1000.1))
    cache = py_compile.compile(rates, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    before, harness = dict(vars(SourceFileLoader)), ReplayHarness("late_till:Till")
    try:
        fingerprint = harness.record(log)
        del sys.modules["late_rates"]
        rates.write_text("RATE = 3")
        os.utime(cache, (1000.4, 1000.4))
        os.utime(rates, (1000.7, 1000.7))
        with pytest.raises(ReplayDivergenceError):
            harness.verify(log, fingerprint)
    finally:
        for name in ("late_till", "late_rates"):
            sys.modules.pop(name, None)
    assert dict(vars(SourceFileLoader)) == before
