"""What one run adds to the variety of a search."""

from collections import Counter
from typing import NamedTuple, Self

from blake3 import blake3

from lzreplay.sim.outcome import RunReport
from lzreplay.sim.tape import CHOICE_PREFIX, FAULT_PREFIX, RESERVED_PREFIX, SOMETIMES_EVENT


class Variety(NamedTuple):
    """Two runs have the same `schedule` if tasks, timers, messages, faults and events came in one order.

    Times and drawn values are left out. `held` says of each `sometimes` that was reached whether it held.
    """

    schedule: bytes
    faults: Counter[str]
    held: dict[str, bool]
    excused: tuple[str, ...]

    @classmethod
    def of(cls, report: RunReport) -> Self:
        order, faults, held = [str(report.step_order)], Counter[str](), dict[str, bool]()
        for event in report.trace:
            name = event.name
            if name.startswith(CHOICE_PREFIX):
                continue
            if name == SOMETIMES_EVENT:
                condition, holds = event.payload
                held[condition] = holds or held.get(condition, False)
                continue
            order.append(name + event.payload_json if name.startswith(RESERVED_PREFIX) else name)
            if name.startswith(FAULT_PREFIX):
                faults[name.removeprefix(FAULT_PREFIX)] += 1
        return cls(blake3("\n".join(order).encode()).digest(8), faults, held, report.excused)
