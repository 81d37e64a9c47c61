"""Each assumption about the SDK's private names and messages, on the SDK alone."""

import asyncio
import importlib
import inspect
import logging

import pytest
import temporalio.converter
from lzreplay_adapters.temporal import internals
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, _workflow_instance
from temporalio.worker.workflow_sandbox import SandboxMatcher, _restrictions

from tests.temporal.histories import EDGES, HISTORIES, ORDER, TOUR

SHIP = HISTORIES / "order-ok-ship.json"


def stock_replay(module, path):
    """The Replayer's failure, and what the SDK logged."""
    logged, handler = internals.Logged(), logging.Handler()
    handler.addFilter(lambda record: record.name in internals.LOGGERS)
    handler.emit = logged.add
    history = WorkflowHistory.from_json("", path.read_text())
    history = WorkflowHistory(
        history.events[0].workflow_execution_started_event_attributes.workflow_id, history.events
    )
    replayer = Replayer(workflows=module.WORKFLOWS, workflow_runner=UnsandboxedWorkflowRunner(), build_id="1")
    logging.getLogger("temporalio").addHandler(handler)
    try:
        return asyncio.run(
            replayer.replay_workflow(history, raise_on_replay_failure=False)
        ).replay_failure, logged
    finally:
        logging.getLogger("temporalio").removeHandler(handler)


def test_a_workflow_class_holds_its_definition_and_a_replayer_its_settings(edited):
    saga = edited("workflows").OrderSaga
    found = internals.definition(saga)
    assert (found.name, found.cls, list(found.failure_exception_types)) == ("OrderSaga", saga, [])
    assert all(
        callable(one.fn) for kind in (found.queries, found.signals, found.updates) for one in kind.values()
    )
    assert internals.config_of(Replayer(workflows=[saga]))["workflows"] == [saga]


def test_a_running_workflow_has_the_methods_that_are_wrapped_and_the_built_in_query(edited):
    looking = "        SEEN.append(running_workflow())\n        return self.tracking"
    importing = "import asyncio\nfrom lzreplay_adapters.temporal.internals import running_workflow\nSEEN = []"
    module = edited("workflows", "        return self.tracking", looking, "import asyncio", importing)
    stock_replay(module, SHIP)
    [running] = module.SEEN
    wrapped = *internals.RUNTIME_METHODS, internals.PATCH_METHOD, *internals.HANDLER_SETTERS
    assert all(callable(getattr(running, name)) for name in wrapped)
    assert running.workflow_get_query_handler(internals.BUILT_IN_QUERY)


def test_a_value_comes_out_of_the_sandboxs_proxy():
    proxy = _restrictions._RestrictedProxy(
        "json", logging, _restrictions.RestrictionContext(), SandboxMatcher.none
    )
    assert (proxy is logging, internals.proxy_unwrapper()(proxy) is logging) == (False, True)


def test_the_sdk_logs_the_exception_of_a_failed_task_and_of_a_dropped_signal(edited):
    _, logged = stock_replay(edited("workflows", "        return self.tracking", "        1 / 0"), SHIP)
    assert isinstance(logged.failure, ZeroDivisionError)
    _, logged = stock_replay(edited("edge_workflows", "text: str", "text: int"), EDGES / "notes.json")
    assert logged.why_dropped("note") and not logged.why_dropped("not")


def test_the_core_names_the_event_or_the_patch_at_fault(edited):
    failure, _ = stock_replay(
        edited("workflows", "await workflow.sleep(timedelta(seconds=1))", "pass"), ORDER
    )
    sentence = internals.core_sentence(str(failure))
    assert "{" not in sentence
    event = WorkflowHistory.from_json("", ORDER.read_text()).events[internals.event_named_in(sentence) - 1]
    assert event.HasField("timer_started_event_attributes")
    failure, _ = stock_replay(edited("workflows", 'workflow.patched("fraud-check")', "True"), ORDER)
    assert internals.names_patch(internals.core_sentence(str(failure)), "fraud-check")


@pytest.mark.parametrize(
    ("path", "marker"),
    [(ORDER, internals.PATCH_MARKER), (TOUR / "local-1.json", internals.LOCAL_ACTIVITY_MARKER)],
)
def test_the_cores_markers_have_their_names(path, marker):
    markers = [
        one.marker_recorded_event_attributes for one in WorkflowHistory.from_json("", path.read_text()).events
    ]
    assert marker in {(one.marker_name, key) for one in markers for key in one.details}


def test_the_sdks_errors_have_their_wording():
    with pytest.raises(KeyError, match=internals.NO_SUCH_ENCODING):
        temporalio.converter.default().payload_converter.from_payloads([Payload(metadata={"encoding": b"x"})])
    assert internals.NO_SUCH_QUERY in inspect.getsource(
        _workflow_instance._WorkflowInstanceImpl._apply_query_workflow
    )
    if hasattr(temporalio.converter, "ExternalStorage"):
        assert hasattr(inspect.getmodule(temporalio.converter.ExternalStorage), internals.STORAGE_ERROR)


@pytest.mark.parametrize(
    ("place", "first"), [(internals.SEND_REQUEST, ["self", "rpc", "req"]), (internals.STOP_SERVER, ["self"])]
)
def test_what_capture_wraps_is_a_coroutine_with_these_parameters(place, first):
    module, owner, name = place
    method = getattr(getattr(importlib.import_module(module), owner), name)
    assert inspect.iscoroutinefunction(method)
    assert list(inspect.signature(method).parameters)[:3] == first
