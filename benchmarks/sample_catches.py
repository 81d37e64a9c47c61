"""Make every mechanical edit to some replay code, and count what a source catches and its sample misses.

    python benchmarks/sample_catches.py [CASE...] [--histories FOLDER]

An edit is caught if `verify` does not pass. The whole source is tried only when the sample passes, since it
has the sample's streams. If an edit passes on a statement that coverage.py did not see run, `compare` must
report it as unreached.
"""

import argparse
import os
import runpy
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from dataclasses import replace
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import coverage
from mechanical_edits import Edit, edits_of
from processes import commit

from lzreplay import Check, Compare, Record, ReplayProofError, Sample, Verify, run

CASES = Path(__file__).parent.parent / "tests" / "cases"
# Each case's code, and its histories or what fills its store.
SUBJECTS = {
    "rentals": ("rentals/rentals.py", "Rentals", "rentals/fill.py"),
    "orders": ("temporal/workflows.py", "WORKFLOWS", "temporal/histories"),
    "tour": ("temporal/tour_workflows.py", "WORKFLOWS", "temporal/tour"),
    "edges": ("temporal/edge_workflows.py", "WORKFLOWS", "temporal/edges"),
    "charges": ("temporal/charge_workflows.py", "", "temporal/charges"),
}
OPTIONS = {"tour": {"interceptor": "tour_workflows:Tenant"}}


def forked(function: Callable[..., Any], *arguments: object) -> Any:
    """Call it in a copy of this process, which has the libraries loaded and the edited module not."""
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def take_sample(whole: Check, sample: Check, max_events: int | None) -> tuple[int, int]:
    run(replace(whole, fingerprint=None, max_events=max_events), Sample(sample.source)).raise_unless_passed()
    reports = [run(check, Record()) for check in (sample, whole)]
    print(
        " ",
        " out of ".join(f"{one.streams:,} streams ({one.events:,} events)" for one in reports),
        flush=True,
    )
    return reports[0].streams, reports[1].streams


def statements_not_run(check: Check, code: Path) -> tuple[set[int], list[str]]:
    """By coverage.py, as the unedited code passes. Also gives the libraries' modules that this loaded."""
    tracer = coverage.Coverage(data_file=None, config_file=False, include=[str(code)])
    with tracer.collect():
        if verdict(check, code) != "passed":
            sys.exit(f"{check.source} does not pass without an edit")
    libraries = [name for name in sys.modules if name.startswith(("lzreplay", "eventsourcing", "temporalio"))]
    return set(tracer.analysis2(str(code))[3]), libraries


def verdict(check: Check, code: Path) -> str:
    try:
        import_module(code.stem)
    except Exception:
        return "broken"
    try:
        return "passed" if run(check, Verify()).outcome == "ok" else "caught"
    except ReplayProofError:
        return "caught"


def is_reported(check: Check, code: Path, edit: Edit) -> bool:
    report = run(replace(check, fingerprint=None, against="HEAD"), Compare())
    changed = report.to_json()["reach"]["changed_lines"]
    return not changed["reached"] and any(
        f"{code.name}:{line}" in changed["unreached"] for line in edit.lines
    )


def try_edits(whole: Check, sample: Check, code: Path, options: argparse.Namespace) -> Counter[str]:
    in_sample, in_whole = forked(take_sample, whole, sample, options.max_events)
    not_run, libraries = forked(statements_not_run, sample, code)
    for name in libraries:
        import_module(name)
    edits, counts = list(edits_of(code.read_text()))[:: options.every], Counter[str]()
    if in_sample > 0.9 * in_whole:
        print(
            "  The sample is all or nearly all of the source, so only statements that did not run are edited."
        )
        edits = [edit for edit in edits if edit.statement in not_run]
    for edit in edits:
        code.write_text(edit.text)
        found, place = forked(verdict, sample, code), f"{code.name}:{edit.statement} {edit.description}"
        if found == "broken":
            continue
        counts["edits"] += 1
        if found == "caught":
            counts.update(["caught by the source", "caught by the sample"])
            continue
        if in_sample < in_whole and forked(verdict, whole, code) == "caught":
            counts["caught by the source"] += 1
            print(f"  missed by the sample: {place}", flush=True)
        if edit.statement in not_run:
            counts["passed on a line that did not run"] += 1
            if forked(is_reported, sample, code, edit):
                counts["reported as unreached"] += 1
            else:
                print(f"  not reported as unreached: {place}", flush=True)
    return counts


def try_case(name: str, folder: Path, options: argparse.Namespace) -> Counter[str]:
    module, subject, data = SUBJECTS[name]
    code = Path(shutil.copy(CASES / module, folder))
    commit(folder, code.name)
    if name == "rentals":
        source, sample = folder / "store.db", folder / "sample.db"
        runpy.run_path(str(CASES / data))["fill"](source, options.streams, options.seed)
    else:
        source, sample = Path(shutil.copytree(CASES / data, folder / "histories")), folder / "sample"
    if name == "orders" and options.histories:
        shutil.copytree(options.histories, source, dirs_exist_ok=True)
    subject = f"{code.stem}:{subject}".rstrip(":")
    whole = Check(subject, source, folder / "whole.lzfp", OPTIONS.get(name, {}), jobs=1)
    return try_edits(whole, replace(whole, source=sample, fingerprint=folder / "sample.lzfp"), code, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(SUBJECTS), help=", ".join(SUBJECTS))
    parser.add_argument("--streams", type=int, default=2000, help="of the store")
    parser.add_argument("--seed", type=int, default=1, help="of the store")
    parser.add_argument("--histories", type=os.path.abspath, help="more for `orders`, from varied_orders.py")
    parser.add_argument(
        "--max-events", type=int, help="of each sample, which otherwise has 100 streams or more"
    )
    parser.add_argument("--every", type=int, default=1, help="try only every Nth edit")
    options = parser.parse_args()
    # Two edits of one size in one second would share their cached bytecode.
    sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"
    total = Counter[str]()
    for name in options.cases:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            sys.path.insert(0, scratch)
            counts = try_case(name, Path(scratch).resolve(), options)
        print(" ", ", ".join(f"{number} {what}" for what, number in counts.items()) or "no edits", flush=True)
        total += counts
    print("In all:", ", ".join(f"{number} {what}" for what, number in total.items()))
    if caught := total["caught by the source"]:
        print(f"The sample catches {total['caught by the sample'] / caught:.1%}.")


if __name__ == "__main__":
    main()
