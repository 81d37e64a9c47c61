"""What a replay runs under, and the fixed variations of it.

Each factor has levels. Level 0 is the control, in which the clock, randomness and the hash seed
are pinned, so that two control runs agree and a change of one factor has one explanation.
"""

from dataclasses import dataclass, replace
from typing import Any

# In order of blame. A factor that moves one input alone comes before one that may disturb others.
CAUSES = {
    "addresses": "object_identity",
    "clock": "clock",
    "random": "random",
    "environment": "environment",
    "listing": "filesystem",
    "host": "host",
    "timezone": "timezone",
    "hash_seed": "hash_seed",
    "warm": "shared_state",
    "reverse": "shared_state",
    "final_only": "observation",
}
# The factors whose reads are seen as they happen.
WATCHED = ("clock", "random", "environment", "listing", "host")
FIRST_VARIATIONS = 5


@dataclass(frozen=True)
class Conditions:
    """`only` confines the change of a watched factor to the reads with that `Read.key`.

    `variables` gives some variables chosen values, and leaves the rest of the environment as it is.
    """

    addresses: int = 0
    clock: int = 0
    random: int = 0
    environment: int = 0
    listing: int = 0
    host: int = 0
    timezone: int = 0
    hash_seed: int = 0
    warm: int = 0
    reverse: int = 0
    final_only: int = 0
    only: str | None = None
    variables: tuple[tuple[str, str | None], ...] = ()

    def level(self, factor: str) -> int:
        level: int = getattr(self, factor)
        return level

    def factors(self) -> list[str]:
        """Those that differ from the control."""
        return [factor for factor in CAUSES if self.level(factor)]

    def alone(self, factor: str) -> "Conditions":
        return varying(factor, self.level(factor), self.only)

    def level_for(self, factor: str, key: str) -> int:
        return self.level(factor) if self.only in (None, key) else 0


CONTROL = Conditions()


def varying(factor: str, level: int, only: str | None = None) -> Conditions:
    levels: dict[str, Any] = {factor: level}
    return replace(CONTROL, only=only, **levels)


def variation(level: int) -> Conditions:
    """Many factors move at once, so that a pass takes few runs. They are parted only to lay blame."""
    return Conditions(
        addresses=level,
        clock=level,
        random=level,
        environment=level,
        listing=level,
        host=level,
        timezone=level,
        hash_seed=level,
        warm=int(level == 3),
        reverse=int(level == 2),
        final_only=int(level == FIRST_VARIATIONS),
    )
