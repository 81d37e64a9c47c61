"""From the user's options to the Replayer's arguments."""

import dataclasses
import inspect
from typing import Any

from temporalio.common import HeaderCodecBehavior
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker import Interceptor, Plugin, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from lzreplay import ReplayUsageError
from lzreplay.adapter import Request, describe_exception
from lzreplay_adapters.temporal.subject import as_list, workflows_of


def replayer_settings(request: Request, namespace: str) -> dict[str, Any]:
    options = request.options

    def given(name: str, expected: type) -> list[Any]:
        values = (one for value in as_list(options.get(name, ())) for one in as_list(value))
        return [made for value in values for made in _instances(value, name, expected)]

    [converter, *_] = given("data_converter", DataConverter) or [DataConverter.default]
    for codec in given("codec", PayloadCodec):
        converter = dataclasses.replace(converter, payload_codec=codec)
    [runner, *_] = given("runner", WorkflowRunner) or [SandboxedWorkflowRunner()]
    if type(runner) is SandboxedWorkflowRunner:
        # Otherwise `register_encoder` in a workflow's module would teach only the sandbox's copy of us.
        runner = dataclasses.replace(
            runner, restrictions=runner.restrictions.with_passthrough_modules("lzreplay")
        )
    failure_types = [one for value in options.get("failure_type", ()) for one in as_list(value)]
    for one in failure_types:
        if not (isinstance(one, type) and issubclass(one, BaseException)):
            raise ReplayUsageError(f"--failure-type takes an exception class, not {one!r}")
    return {
        "workflows": [] if request.subject is None else workflows_of(request.subject),
        "namespace": namespace,
        # The default is a hash of every loaded module, which is slow to take and plays no part in a replay.
        "build_id": "lzreplay",
        "data_converter": converter,
        "workflow_runner": runner,
        "interceptors": given("interceptor", Interceptor),
        "plugins": given("plugin", Plugin),
        "workflow_failure_exception_types": failure_types,
        "header_codec_behavior": HeaderCodecBehavior["CODEC" if options.get("header_codec") else "NO_CODEC"],
    }


def final_settings(request: Request, namespace: str) -> Any:
    """The Replayer's settings, once each plugin has had its say."""
    config: Any = replayer_settings(request, namespace)
    for plugin in config["plugins"]:
        config = plugin.configure_replayer(config)
    if codec := codec_of(request.key):
        config["data_converter"] = dataclasses.replace(config["data_converter"], payload_codec=codec)
    return config


def codec_of(key: Any) -> PayloadCodec | None:
    """The codec that `--encrypt-with` names."""
    return None if key is None else _instances(key, "encrypt_with", PayloadCodec)[0]


def uses_codec(request: Request) -> bool:
    try:
        return final_settings(request, "default")["data_converter"].payload_codec is not None
    except ReplayUsageError:
        raise
    except Exception:
        return True  # The replay will say what is wrong with the plugin.


def _instances(value: Any, name: str, expected: type) -> list[Any]:
    """An option names an object, a list of them, or a class or function that makes either."""
    flag = "--" + name.replace("_", "-")
    if inspect.isclass(value) or inspect.isroutine(value):
        try:
            value = value()
        except Exception as error:
            raise ReplayUsageError(
                f"{flag}: calling it with no arguments raised {describe_exception(error)}"
            ) from error
    for made in as_list(value):
        if not isinstance(made, expected):
            raise ReplayUsageError(
                f"{flag} takes a temporalio {expected.__name__}, not a {type(made).__name__}"
            )
    return as_list(value)
