"""Read fixtures, and hold each step to every one of its expectations."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from lzreplay._base.json_documents import parse_json
from lzreplay._base.text import describe_exception
from lzreplay._conformance.encoding_model import EncodingModel
from lzreplay._conformance.harness_model import HarnessModel
from lzreplay._encoding import canonical_bytes
from lzreplay.errors import ReplayFormatError, ReplayProofError, ReplayUsageError

# A model takes an op, and returns all that an expectation may ask about.
Model = Callable[[Mapping[str, Any]], Mapping[str, object]]

_MODELS: dict[str, Callable[[Mapping[str, Any]], Model]] = {
    "ReplayHarness": HarnessModel,
    "CanonicalEncoding": EncodingModel,
}
# This key names what a step is for, and expects nothing.
_CAPTION = "property"


class _Step(msgspec.Struct, forbid_unknown_fields=True):
    op: dict[str, Any]
    expected: dict[str, Any] = {}
    returns: Any = msgspec.UNSET


class _Fixture(msgspec.Struct, forbid_unknown_fields=True):
    kind: str
    model: str
    config: dict[str, Any]
    steps: list[_Step]
    description: str = ""


@dataclass(frozen=True)
class StepResult:
    """`failure` is None if the step passed."""

    fixture: str
    step: int
    op: str
    failure: str | None


def run_fixtures(paths: Iterable[Path]) -> list[StepResult]:
    """Each path is a fixture, or a folder with fixtures at any depth."""
    files = [file for path in paths for file in _fixture_files(path)]
    return [result for file in files for result in _run_fixture(file)]


def _fixture_files(path: Path) -> list[Path]:
    files = [path] if path.is_file() else sorted(path.rglob("*.json"))
    if not files:
        raise ReplayUsageError(f"{path} is neither a fixture nor a folder that holds any")
    return files


def _run_fixture(file: Path) -> list[StepResult]:
    try:
        fixture = msgspec.convert(parse_json(file.read_bytes(), str(file)), _Fixture)
        if fixture.kind != "Replay" or fixture.model not in _MODELS:
            raise ReplayFormatError(f"{file}: unknown kind or model: {fixture.kind}, {fixture.model}")
        model = _MODELS[fixture.model](fixture.config)
    except msgspec.ValidationError as error:
        raise ReplayFormatError(f"{file}: {error}") from None
    if not fixture.steps:
        raise ReplayFormatError(f"{file}: the fixture has no steps")
    return [
        StepResult(str(file), index, str(step.op.get("type")), _failure(model, step))
        for index, step in enumerate(fixture.steps)
    ]


def _failure(model: Model, step: _Step) -> str | None:
    expected = {key: value for key, value in step.expected.items() if key != _CAPTION}
    if step.returns is not msgspec.UNSET:
        expected["returns"] = step.returns
    try:
        observed = model(step.op)
    except (ReplayProofError, ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
        return f"the op cannot run: {describe_exception(error)}"
    for key, value in expected.items():
        if key not in observed:
            return f"nothing answers the expected key {key!r}; this op gave {dict(observed)}"
        # Unlike ==, this tells true from 1.
        if canonical_bytes(observed[key]) != canonical_bytes(value):
            return f"{key}: expected {value!r}, got {observed[key]!r}"
    return None if expected else "the step expects nothing"
