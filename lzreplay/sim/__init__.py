"""Record the choices of a random execution, so that a failure found once replays exactly.

Inside a run, the standard library's time and chance come from the world. Real files, addresses and
chance drawn in compiled code do not. Those show only if they change the run, as `replay_diverged`.
"""

from lzreplay.sim._machines.disk import Disk
from lzreplay.sim._machines.machine import Allocator, Node
from lzreplay.sim._machines.world import Clock, World
from lzreplay.sim._network.routes import Endpoint, Message
from lzreplay.sim._recording.errors import (
    DecisionMismatch,
    IncompleteDecisionTape,
    ReplayIdentityMismatch,
    ReplayMismatch,
    UnreproducibleRun,
    UnsupportedInSimulation,
)
from lzreplay.sim._recording.faults import Faults
from lzreplay.sim._recording.selectors import SeedCutover
from lzreplay.sim._recording.tape import Alternatives, Boundary, Decision, DecisionTape, TraceEvent
from lzreplay.sim._runs.capsule import ReplayCapsule, load_capsule, save_capsule
from lzreplay.sim._runs.case import SimCase
from lzreplay.sim._runs.identity import ReplayIdentity, identity_from_sources
from lzreplay.sim._runs.outcome import RunFailure, RunReport
from lzreplay.sim._runs.replaying import replay_sim_case, run_sim_case
from lzreplay.sim._scheduling.process import crash_point
from lzreplay.sim._searching.retrials import Retrial, follow_capsule
from lzreplay.sim._searching.search import SearchResult, search_seeds
from lzreplay.sim._searching.shrinking import shrink_sim_case
from lzreplay.sim.testing import sim_test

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
