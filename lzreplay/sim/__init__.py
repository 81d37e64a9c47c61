"""Record the choices of a random execution, so that a failure found once replays exactly.

Inside a run, the standard library's time and chance come from the world. Real files, addresses and
chance drawn in compiled code do not. Those show only if they change the run, as `replay_diverged`.
"""

from lzreplay.sim.capsule import ReplayCapsule, load_capsule, save_capsule
from lzreplay.sim.case import SimCase
from lzreplay.sim.disk import Disk
from lzreplay.sim.errors import (
    DecisionMismatch,
    IncompleteDecisionTape,
    ReplayIdentityMismatch,
    ReplayMismatch,
    UnreproducibleRun,
    UnsupportedInSimulation,
)
from lzreplay.sim.faults import Faults
from lzreplay.sim.identity import ReplayIdentity, identity_from_sources
from lzreplay.sim.machine import Allocator, Node
from lzreplay.sim.network import Endpoint, Message
from lzreplay.sim.outcome import RunFailure, RunReport
from lzreplay.sim.process import crash_point
from lzreplay.sim.regressions import Retrial, follow_capsule
from lzreplay.sim.runner import replay_sim_case, run_sim_case
from lzreplay.sim.search import SearchResult, search_seeds
from lzreplay.sim.selectors import SeedCutover
from lzreplay.sim.shrinking import shrink_sim_case
from lzreplay.sim.tape import Alternatives, Boundary, Decision, DecisionTape, TraceEvent
from lzreplay.sim.testing import sim_test
from lzreplay.sim.world import Clock, World

__all__ = [
    "Allocator",
    "Alternatives",
    "Boundary",
    "Clock",
    "Decision",
    "DecisionMismatch",
    "DecisionTape",
    "Disk",
    "Endpoint",
    "Faults",
    "IncompleteDecisionTape",
    "Message",
    "Node",
    "ReplayCapsule",
    "ReplayIdentity",
    "ReplayIdentityMismatch",
    "ReplayMismatch",
    "Retrial",
    "RunFailure",
    "RunReport",
    "SearchResult",
    "SeedCutover",
    "SimCase",
    "TraceEvent",
    "UnreproducibleRun",
    "UnsupportedInSimulation",
    "World",
    "crash_point",
    "follow_capsule",
    "identity_from_sources",
    "load_capsule",
    "replay_sim_case",
    "run_sim_case",
    "save_capsule",
    "search_seeds",
    "shrink_sim_case",
    "sim_test",
]
