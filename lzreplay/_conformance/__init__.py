"""Run fixtures of the replay-equivalence contract, in its published JSON format."""

from lzreplay._conformance.runner import StepResult, run_fixtures

__all__ = ["StepResult", "run_fixtures"]
