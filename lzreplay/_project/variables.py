"""Fill in `${NAME}` in the config, and keep its value out of what is printed."""

import copy
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from lzreplay._base.text import Shown, redact
from lzreplay._check.report import Report
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay.errors import ReplayProofError, ReplayUsageError

# `$${` stands for a plain `${`.
_REFERENCE = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)\}|\$\{")
# A shorter value, such as a number of jobs, would be found in every count and seq.
_SHORTEST_SECRET = 4
_TEXTS_OF_A_FINDING = ("expected", "actual", "detail", "title")
_TEXTS_OF_A_REPORT = ("findings", "errors", "mismatches", "notes", "summary", "body", "closing", "details")


def variables_in(text: str) -> list[str]:
    return [name for name in _REFERENCE.findall(text) if name]


def expand(text: str) -> str:
    def value_of(reference: re.Match[str]) -> str:
        if reference[0] == "$${":
            return "${"
        if not reference[1]:
            raise ReplayUsageError("a variable is written ${NAME}, and a plain ${ is written $${")
        # CI gives an empty value for a secret that it does not have.
        if not (value := os.environ.get(reference[1])):
            state = "not set" if value is None else "empty"
            raise ReplayUsageError(f"the variable {reference[1]} is {state}")
        return value

    return _REFERENCE.sub(value_of, text)


def masked(report: Report, templates: Iterable[str]) -> Report:
    """The report, with `${NAME}` wherever it would show the value of a variable of `templates`."""
    names = {os.environ.get(name, ""): name for template in templates for name in variables_in(template)}
    # A message may show a URL without its password, quoted, or as the path that it ends with.
    spellings = {
        spelling: f"${{{name}}}"
        for value, name in names.items()
        for spelling in (
            value,
            redact(value),
            repr(value)[1:-1],
            value.partition(":///")[2].partition("?")[0],
        )
        if len(spelling) >= _SHORTEST_SECRET
    }
    if not spellings:
        return report
    longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![^\W_])(?:{longest_first})(?![^\W_])")

    def mask(value: Any) -> Any:
        if isinstance(value, ReplayProofError) and pattern.search(str(value)):
            return _reworded(value, mask(str(value)))
        if isinstance(value, str) and pattern.search(value):
            text = pattern.sub(lambda found: spellings[found[0]], value)
            return Shown(text, value.type_name) if isinstance(value, Shown) else text
        if isinstance(value, ReplayDivergence):
            return replace(value, **{name: mask(getattr(value, name)) for name in _TEXTS_OF_A_FINDING})
        if isinstance(value, dict):
            return {key: mask(one) for key, one in value.items()}
        return type(value)(map(mask, value)) if type(value) in (list, tuple, set) else value

    return replace(report, **{name: mask(getattr(report, name)) for name in _TEXTS_OF_A_REPORT})


def _reworded(error: ReplayProofError, message: str) -> ReplayProofError:
    if type(error).__str__ is not ReplayProofError.__str__:
        return ReplayProofError(message)
    error = copy.copy(error)
    error.args = (message,)
    return error
