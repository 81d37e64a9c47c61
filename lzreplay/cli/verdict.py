"""What every command returns, and the options that decide how it is delivered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import click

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


# `main` reads these two flags itself, since they also govern usage errors.
json_option = click.option("--json", is_flag=True, expose_value=False, help="Print one JSON object.")
bisect_option = click.option(
    "--bisect", is_flag=True, expose_value=False, help="Exit 125 if the check cannot run, for git bisect run."
)
force_option = click.option("--force", is_flag=True, help="Replace the output if it exists.")
