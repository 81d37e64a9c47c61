"""What to run, and with which settings."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from lzreplay.errors import ReplayUsageError
from lzreplay.sim._recording.faults import Faults, to_nanoseconds
from lzreplay.sim._recording.payloads import to_json
from lzreplay.sim._recording.selectors import SeedCutover, checked_schedule
from lzreplay.sim._recording.tape import U64_LIMIT, require_int

Stage: TypeAlias = Callable[..., object]
Checks: TypeAlias = Mapping[str, Stage] | Iterable[Stage]

DEFAULT_MAX_STEPS = 1_000_000
DEFAULT_WATCHDOG_S = 60.0


@dataclass(frozen=True)
class SimCase:
    """`init(world)` runs first, then `scenario`, then each check. Any of them may be async.

    The scenario and the checks take the world and, if there is an `init`, what it returned. So do the
    invariants, which are not async, and are checked after every step that follows `init`.
    """

    scenario: Stage
    init: Stage | None = None
    checks: Checks = ()
    faults: Faults = field(default_factory=Faults)
    max_steps: int = DEFAULT_MAX_STEPS
    invariants: Checks = ()

    def __post_init__(self) -> None:
        parameters = ["world"] if self.init is None else ["world", "state"]
        _require_signature("the scenario", self.scenario, parameters)
        if self.init is not None:
            _require_signature("init", self.init, ["world"])
        for role in ("check", "invariant"):
            functions = _by_name(role, getattr(self, f"{role}s"))
            object.__setattr__(self, f"{role}s", functions)
            for name, function in functions.items():
                _require_signature(f"{role} {name!r}", function, parameters)
        if not isinstance(self.faults, Faults):
            raise ReplayUsageError(f"faults must be a Faults, not a {type(self.faults).__name__}")

    @property
    def named_checks(self) -> Mapping[str, Stage]:
        assert isinstance(self.checks, Mapping)
        return self.checks

    @property
    def named_invariants(self) -> Mapping[str, Stage]:
        assert isinstance(self.invariants, Mapping)
        return self.invariants


def _by_name(role: str, functions: Checks) -> dict[str, Stage]:
    if not isinstance(functions, Iterable):
        raise ReplayUsageError(f"{role}s must be a list of functions, or a mapping of names to functions")
    if isinstance(functions, Mapping):
        return dict(functions)
    listed = list(functions)
    named = {getattr(function, "__name__", "<lambda>"): function for function in listed}
    if len(named) < len(listed):
        raise ReplayUsageError(f"two {role}s have the same name: pass a mapping of names to {role}s")
    return named


def as_case(scenario: Stage | SimCase, **overrides: Any) -> SimCase:
    """An override that is None leaves the case's own setting."""
    given = {name: value for name, value in overrides.items() if value is not None}
    if not isinstance(scenario, SimCase):
        return SimCase(scenario, **given)
    return dataclasses.replace(scenario, **given) if given else scenario


def _require_signature(role: str, function: Stage, parameters: list[str]) -> None:
    """A call with the wrong arguments would otherwise be reported as a bug that the search had found."""
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError as error:
        raise ReplayUsageError(f"{role} must be a function of ({', '.join(parameters)}): {error}") from None
    except ValueError:
        return


def require_watchdog(watchdog_s: float) -> None:
    if not 0 < to_nanoseconds("watchdog_s", watchdog_s) < 10**15:
        raise ReplayUsageError(
            f"the timeout (watchdog_s) must be above 0 and below a million, not {watchdog_s}"
        )


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The settings that a run really used."""

    seed: int
    seed_schedule: tuple[SeedCutover, ...] = ()
    faults: Faults
    max_steps: int
    watchdog_s: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_int("the seed", self.seed, 0, U64_LIMIT - 1)
        require_int("max_steps", self.max_steps, 1, U64_LIMIT - 1)
        checked_schedule(self.seed_schedule)
        if self.watchdog_s is not None:
            require_watchdog(self.watchdog_s)
        to_json(self.metadata)
