"""What every command returns, and the options that commands of every kind share."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from lzreplay._project.results import ProjectReport

_Command = TypeVar("_Command", bound=Callable[..., Any])

EXIT_CODES = {"ok": 0, "recorded": 0, "divergent": 1, "error": 2, "log_mismatch": 3, "stride_mismatch": 3}
BISECT_SKIP = 125


@dataclass(frozen=True)
class Verdict:
    """`lines` are for people, with the headline first. `document` joins `outcome` under `--json`.

    Control characters in a line are spelled out when it is printed, so a line may hold users' text.
    """

    outcome: str
    lines: Sequence[str]
    document: Mapping[str, object] = field(default_factory=dict)
    # What `--html`, `--junit` and GitHub Actions are given.
    report: "ProjectReport | None" = None


# `main` reads these two flags itself, since they also govern usage errors.
json_option = click.option("--json", is_flag=True, expose_value=False, help="Print one JSON object.")
bisect_option = click.option(
    "--bisect", is_flag=True, expose_value=False, help="Exit 125 in place of 2 or 3, for git bisect run."
)
setup_option = click.option(
    "--setup", metavar="MODULE:NAME", help="Call this function first, in each worker too."
)
force_option = click.option("--force", is_flag=True, help="Replace the output if it exists.")


def report_goes_to_terminal() -> bool:
    # Under --json, standard output has been set aside for the report.
    return "--json" not in sys.argv and sys.stdout.isatty()


def timeout_option(default_s: float, step: str) -> Callable[[_Command], _Command]:
    return click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help=f"Count a {step} as hung after this long.  [default: {default_s:g}]",
    )
