import re
import sys

import pytest

from tests.support import ROOT

HANGS = """
import signal, time

def test_hangs():
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    time.sleep(60)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")
def test_the_suites_limit_ends_a_test_that_has_taken_over_the_alarm_signal(pytester):
    conftest = (ROOT / "tests" / "conftest.py").read_text("utf-8")
    pytester.makeconftest(re.sub(r"TIME_LIMIT_S = \d+", "TIME_LIMIT_S = 0.5", conftest))
    pytester.makepyfile(HANGS)
    result = pytester.runpytest_subprocess()
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*+ Timeout +*"])
