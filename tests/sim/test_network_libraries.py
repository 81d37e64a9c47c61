"""Real clients and servers run unchanged between nodes, and replay exactly."""

import subprocess
import sys

import pytest

from lzreplay.sim import ReplayCapsule, ReplayIdentity, run_sim_case
from tests.sim.network_scenarios import SCENARIOS
from tests.support import ROOT

REPLAY = """
import pathlib, sys
from lzreplay.sim import load_capsule, replay_sim_case
from tests.sim.network_scenarios import SCENARIOS

for scenario in reversed(SCENARIOS):
    capsule = load_capsule(pathlib.Path(sys.argv[1], scenario.__name__))
    print(replay_sim_case(scenario, capsule, capsule.identity).failure)
"""


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_a_library_runs_and_replays(scenario):
    for seed in range(3):
        failure = run_sim_case(scenario, seed=seed).failure
        assert failure is None, failure.traceback or failure


def test_the_libraries_replay_in_a_process_that_has_not_run_them(tmp_path):
    for scenario in SCENARIOS:
        capsule = ReplayCapsule.encode(run_sim_case(scenario, seed=7), ReplayIdentity("build", "sut"))
        (tmp_path / scenario.__name__).write_bytes(capsule)
    done = subprocess.run([sys.executable, "-c", REPLAY, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "None\n" * len(SCENARIOS), done.stderr
