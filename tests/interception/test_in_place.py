import copy
import functools
import gc
import os
import pickle
import random
import sys
import threading
import time
import weakref
from contextlib import ExitStack

import pytest

from lzreplay._interception.in_place import redirect

# One for each way in which CPython calls a function, since it specializes a hot call by that.
CALLS = [
    (time.monotonic, ()),
    (time.sleep, (0,)),
    (time.ctime, (0,)),
    (os.urandom, (1,)),
    (os.getcwd, ()),
    (divmod, (1, 1)),
    (random.random, ()),
    (random.uniform, (0, 1)),
]


@pytest.mark.parametrize(("function", "arguments"), CALLS)
def test_every_reference_changes_and_changes_back(function, arguments):
    spelt_out = eval(f"lambda function=function: function({', '.join(map(repr, arguments))})")
    callers = [spelt_out, functools.partial(function, *arguments)]
    for _ in range(200):
        spelt_out()
    with ExitStack() as stack:
        redirect(stack, function, lambda frame, real, *given: ("seen", given))
        assert {call() for call in callers * 200} == {("seen", arguments)}
    assert ("seen", arguments) not in [call() for call in callers]


def test_the_handler_gets_the_calling_frame_and_the_real_function_and_may_raise():
    with ExitStack() as stack:
        redirect(stack, time.ctime, lambda frame, real, moment: (frame, real(moment)))
        frame, text = time.ctime(10**8)
        with pytest.raises(TypeError):
            time.ctime("noon")
    assert frame is sys._getframe() and text == time.ctime(10**8)


def test_redirections_nest():
    with ExitStack() as stack:
        redirect(stack, time.monotonic, lambda frame, real: 1)
        with ExitStack() as inner:
            redirect(inner, time.monotonic, lambda frame, real: real() + 1)
            assert time.monotonic() == 2
        assert time.monotonic() == 1


@pytest.mark.parametrize("function", [time.monotonic, random.random, random.uniform])
def test_nothing_of_the_function_is_lost(function):
    def facts():
        return repr(function), hash(function), function.__doc__, sys.getrefcount(function.__self__)

    gc.collect()  # Garbage of earlier tests may refer to the module too.
    before = facts()
    with ExitStack() as stack:
        redirect(stack, function, lambda frame, real, *given: real(*given))
        reference = weakref.ref(function)
    gc.collect(0)
    assert facts() == before and weakref.getweakrefs(function).count(reference) == 1


def test_a_redirected_builtin_is_still_copied_and_pickled_by_name():
    with ExitStack() as stack:
        redirect(stack, time.monotonic, lambda frame, real: 1)
        assert pickle.loads(pickle.dumps(time.monotonic)) is copy.deepcopy(time.monotonic) is time.monotonic


def test_a_thread_may_be_inside_the_handler_when_it_is_undone():
    entered, undone, results = threading.Event(), threading.Event(), []

    def handler(frame, real, size):
        entered.set()
        undone.wait()
        return real(size)

    thread = threading.Thread(target=lambda: results.append(os.urandom(4)))
    with ExitStack() as stack:
        redirect(stack, os.urandom, handler)
        thread.start()
        entered.wait()
    undone.set()
    thread.join()
    assert len(results[0]) == 4
