import sys
import threading

import pytest

from lzreplay._reach.tracer import ReachTracer, Tracing

CODE = """\
def price(amount):
    if amount > 10:
        amount -= 1
    return 0 if amount == 7 else amount

def prices():
    yield price(1)
    yield 2
"""


@pytest.fixture
def code():
    names = {}
    exec(compile(CODE, "/shop/prices.py", "exec"), names)
    return names


def traced(detail, *calls):
    traces = []
    with ReachTracer(Tracing(detail, {"/shop/prices.py"})) as tracer:
        for call in calls:
            call()
            traces.append(tracer.take())
    return traces


@pytest.mark.parametrize("detail", ["lines", "arcs", "jumps"])
def test_each_tracer_notes_the_lines_that_ran(code, detail):
    for _ in range(2):
        [trace] = traced(detail, lambda: code["price"](1))
        assert {line for _, line in trace.lines} == {2, 4}


def test_arcs_are_those_of_each_call(code):
    low, high, resumed = traced(
        "arcs", lambda: code["price"](1), lambda: code["price"](20), lambda: list(code["prices"]())
    )
    assert {arc[1:] for arc in low.arcs} == {(-1, 2), (2, 4), (4, -1)}
    assert {arc[1:] for arc in high.arcs} == {(-1, 2), (2, 3), (3, 4), (4, -1)}
    assert {arc[1:] for arc in resumed.arcs - low.arcs} == {(-6, 7), (7, 8), (8, -6)}


def test_jumps_tell_apart_the_ways_through_one_line(code):
    one, two, seven = traced("jumps", *(lambda amount=amount: code["price"](amount) for amount in (1, 2, 7)))
    assert one == two
    assert seven.lines == one.lines
    assert seven.jumps - one.jumps


def test_a_new_thread_is_traced(code):
    thread = threading.Thread(target=code["price"], args=[20])
    [trace] = traced("lines", lambda: (thread.start(), thread.join()))
    assert ("/shop/prices.py", 3) in trace.lines


def test_another_tracer_still_hears_of_each_line(code):
    heard, before = [], sys.gettrace()

    def theirs(frame, event, _):
        if event == "line" and frame.f_code.co_name == "price":
            heard.append(frame.f_lineno)
        return theirs

    sys.settrace(theirs)
    try:
        [trace] = traced("jumps", lambda: code["price"](20))
        assert sys.gettrace() is theirs
    finally:
        sys.settrace(before)
    assert heard == [2, 3, 4] == sorted(line for _, line in trace.lines)
