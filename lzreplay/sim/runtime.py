"""What a run owes to its interpreter."""

import os
import platform
import sys
from dataclasses import dataclass
from typing import Self

from lzreplay.sim.faults import FAULT_MODEL_VERSION


@dataclass(frozen=True)
class Runtime:
    python_implementation: str
    python_version: str
    platform: str
    optimization: int
    fault_model_version: int

    @classmethod
    def current(cls) -> Self:
        return cls(
            python_implementation=sys.implementation.name,
            python_version=platform.python_version(),
            platform=f"{sys.platform}-{platform.machine().lower()}",
            optimization=sys.flags.optimize,
            fault_model_version=FAULT_MODEL_VERSION,
        )


@dataclass(frozen=True)
class Hashing:
    """What orders sets of strings. A seed that Python chose is unknown, but `probe` tells two apart."""

    seed: int | None
    probe: int

    @classmethod
    def current(cls) -> Self:
        setting = "" if sys.flags.ignore_environment else os.environ.get("PYTHONHASHSEED", "")
        return cls(int(setting) if setting.isdecimal() else None, hash("lzreplay"))

    @property
    def environment(self) -> dict[str, str]:
        """For a worker, which always has a known seed."""
        return {"PYTHONHASHSEED": str(self.seed or 0)}
