import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lzreplay.alarm import Overdue, alarm

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGALRM")


@pytest.mark.parametrize("instead", [lambda: None, lambda: 1 / 0, lambda: time.sleep(600)])
def test_swallowing_the_alarm_does_not_hide_it(instead):
    with pytest.raises(Overdue), alarm(0.05):
        try:
            time.sleep(600)
        except BaseException:
            instead()


def test_an_outer_timer_still_rings():
    handler = signal.getsignal(signal.SIGALRM)
    with pytest.raises(Overdue, match=r"0\.2 s"), alarm(0.2):
        with alarm(600):
            pass
        time.sleep(600)
    assert signal.getsignal(signal.SIGALRM) == handler


def test_another_thread_runs_without_a_limit():
    def work():
        with alarm(0.001):
            time.sleep(0.02)
        return "done"

    with ThreadPoolExecutor() as pool:
        assert pool.submit(work).result() == "done"
