"""`lzreplay sim`: search seeds, replay a capsule, shrink a capsule."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lzreplay._actions.running import Action
from lzreplay._check.check import Check
from lzreplay._cli.conclusion import run_and_conclude
from lzreplay._cli.options import FILE, as_typed_here, named_check
from lzreplay._cli.outputs import output_options
from lzreplay._cli.verdict import Verdict, force_option, json_option, setup_option, timeout_option
from lzreplay._project.kinds import SIMULATION
from lzreplay.sim._runs.case import DEFAULT_WATCHDOG_S
from lzreplay.sim._runs.identity import IDENTITY_FIELDS
from lzreplay.sim._searching.shrinking import DEFAULT_TIME_LIMIT_S
from lzreplay.sim.actions import ReplaySimulation, SearchSeeds, ShrinkSimulation, configured_search

_capsule_argument = click.argument("capsule", type=click.Path(path_type=Path))
_allow_changed_option = click.option(
    "--allow-changed",
    type=click.Choice(IDENTITY_FIELDS),
    metavar="FIELD",
    multiple=True,
    help="Go on though this field of the identity differs, such as build. Repeatable.",
)
_time_limit_option = functools.partial(
    click.option, "--time-limit", type=click.FloatRange(0, min_open=True), metavar="SECONDS"
)


@click.group()
def sim() -> None:
    """Search, replay and shrink simulated runs.

    SCENARIO is the name of a configured check, or the module:name of a function of a World or a SimCase.
    """


def _scenario_command(choose: Callable[..., Action]) -> click.Command:
    """`choose` is given the search that the config and the flags describe, and the command's own flags."""

    @sim.command()
    @click.argument("scenario")
    @click.option("--build", help="Identify the code by this text, not by a digest of its files.")
    @click.option("--sut", help="Identify the system under test by this text, not by the scenario's name.")
    @setup_option
    @timeout_option(DEFAULT_WATCHDOG_S, "run")
    @json_option
    @functools.wraps(choose)
    def command(scenario: str, setup: str | None, **given: Any) -> Verdict:
        shared = given if choose.__name__ == "run" else ("build", "sut", "timeout")
        flags = {name: value for name in list(shared) if (value := given.pop(name)) is not None}
        named = named_check(scenario, "sim", SIMULATION, setup=setup, **flags)
        check, search = configured_search(named or Check(scenario, setup=setup, options=flags))
        return run_and_conclude(
            check, choose(search, **{name: as_typed_here(one) for name, one in given.items()})
        )

    return command


@_scenario_command
@click.option("--seeds", type=click.IntRange(1), metavar="N", help="Run N seeds.  [default: 1000]")
@click.option(
    "--seed", type=click.IntRange(0), metavar="SEED", help="Run only this seed, or start --seeds from it."
)
@click.option(
    "--jobs", "-j", type=int, metavar="N", help="Spread seeds over N processes.  [default: one per core]"
)
@click.option("--fail-fast", is_flag=True, default=None, help="Stop at the first failure.")
@_time_limit_option(help="Start no seed after this long.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder for capsules. Those already there are tried first.  [default: capsules]",
)
@output_options
def run(search: SearchSeeds) -> Action:
    """Try the saved capsules, run many seeds, and save a capsule for each distinct failure."""
    return search


@_scenario_command
@_capsule_argument
@_allow_changed_option
@click.option("--trace", is_flag=True, help="List every event, with choices, messages and disk operations.")
def replay(search: SearchSeeds, **given: Any) -> Action:
    """Run a capsule again, exactly. A failure that is reproduced exits 1.

    After an edit that --allow-changed permits, follow the tape as far as it fits.
    """
    return ReplaySimulation(build=search.build, sut=search.sut, **given)


@_scenario_command
@_capsule_argument
@_allow_changed_option
@_time_limit_option(
    default=DEFAULT_TIME_LIMIT_S,
    show_default=True,
    help="Stop after this long, and keep the simplest run found.",
)
@click.option("-o", "--output", type=FILE, help="The file to write.  [default: CAPSULE with .shrunk.json]")
@force_option
def shrink(search: SearchSeeds, force: bool, time_limit: float, **given: Any) -> Action:
    """Reduce a failing capsule to a simpler one that fails the same way."""
    return ShrinkSimulation(
        build=search.build, sut=search.sut, overwrite=force, time_limit_s=time_limit, **given
    )
