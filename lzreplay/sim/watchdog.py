"""Run a case once in a fresh interpreter, keeping its trace if it hangs or dies."""

import time
from contextlib import suppress

from lzreplay.interpreter import Interpreter, Send, WorkerDied, WorkerSilent
from lzreplay.sim.case import RunOptions, SimCase
from lzreplay.sim.execution import execute
from lzreplay.sim.outcome import RunFailure, RunReport, timeout_failure
from lzreplay.sim.runtime import Hashing
from lzreplay.sim.selectors import Selector
from lzreplay.sim.takeover import taken_over
from lzreplay.sim.tape import TraceEvent

# Imports are not the scenario's doing, so the watchdog starts after them.
START_UP_TIMEOUT_S = 120


def execute_in_worker(
    case: SimCase,
    options: RunOptions,
    selector: Selector | None,
    hashing: Hashing,
    *,
    keep_prefix: bool = True,
) -> RunReport:
    """To keep a prefix, the worker sends each event as it happens, which slows it."""
    trace: list[TraceEvent] = []
    with Interpreter(hashing.environment) as worker:
        worker.submit(_execute_and_send, case, options, selector, keep_prefix)
        worker_hashing = worker.receive(START_UP_TIMEOUT_S)
        try:
            return _await_report(worker, trace, options.watchdog_s)
        except WorkerDied as died:
            failure = RunFailure("worker_crashed", str(died), error_type=f"exit {died.returncode}")
        except WorkerSilent:
            failure = timeout_failure(options.watchdog_s)
            worker.close()
            with suppress(WorkerDied):
                return _await_report(worker, trace, None)
    return RunReport(options, failure, tuple(trace), (), tape_complete=False, hashing=worker_hashing)


def _await_report(worker: Interpreter, trace: list[TraceEvent], timeout_s: float | None) -> RunReport:
    started = time.monotonic()
    while True:
        left_s = None if timeout_s is None else started + timeout_s - time.monotonic()
        if left_s is not None and left_s <= 0:
            raise WorkerSilent
        message = worker.receive(left_s)
        if isinstance(message, RunReport):
            return message
        trace.append(message)


def _execute_and_send(
    send: Send, case: SimCase, options: RunOptions, selector: Selector | None, keep_prefix: bool
) -> None:
    # Patching counts as starting up.
    with taken_over():
        send(Hashing.current())
        send(execute(case, options, selector, observer=send if keep_prefix else None))
