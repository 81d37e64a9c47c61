from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from lzreplay._base.text import count
from lzreplay._cli.verdict import Verdict, json_option
from lzreplay._conformance import run_fixtures


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="PATH...")
@json_option
def conformance(paths: tuple[Path, ...]) -> Verdict:
    """Run the replay-equivalence fixtures in each PATH, a file or a folder."""
    results = run_fixtures(paths)
    failures = [result for result in results if result.failure]
    passed = len(results) - len(failures)
    outcome = "divergent" if failures else "ok"
    steps, failed = (Counter(result.fixture for result in some) for some in (results, failures))
    lines = [f"{outcome}: {passed:,} of {count(len(results), 'step')} passed", ""]
    lines += [f"  {fixture}: {total - failed[fixture]} of {total}" for fixture, total in steps.items()]
    for failure in failures:
        lines += ["", f"{failure.fixture}, step {failure.step} ({failure.op}):", f"  {failure.failure}"]
    document = {
        "steps": len(results),
        "passed": passed,
        "failures": [asdict(failure) for failure in failures],
    }
    return Verdict(outcome, lines, document)
