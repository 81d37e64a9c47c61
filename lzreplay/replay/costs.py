"""Find out, by sampling, which labels make checkpoints slow."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from time import perf_counter
from typing import TypeVar

from lzreplay.encoding import Encoder
from lzreplay.errors import ReplayEncodingError

_Result = TypeVar("_Result")

# A prime, so that samples do not keep landing on the same event of streams that are all one length.
SAMPLE_EVERY = 101
_WORTH_ATTRIBUTING_S = 0.5


class CheckpointCosts:
    """Runs count `until_sample` down, and pass the checkpoint that reaches zero through `sample`."""

    def __init__(self) -> None:
        self.until_sample = SAMPLE_EVERY
        self._started_at = perf_counter()
        self._estimate_s = self._slowest_s = 0.0
        self._slowest: Mapping[str, object] = {}

    def sample(
        self, digest: Callable[[Mapping[str, object]], _Result], cells: Mapping[str, object]
    ) -> _Result:
        self.until_sample = SAMPLE_EVERY
        started_at = perf_counter()
        result = digest(cells)
        elapsed_s = perf_counter() - started_at
        self._estimate_s += elapsed_s * SAMPLE_EVERY
        if elapsed_s > self._slowest_s:
            self._slowest_s, self._slowest = elapsed_s, dict(cells)
        return result

    def elapsed_s(self) -> float:
        return perf_counter() - self._started_at

    def seconds_by_label(self) -> dict[str, float]:
        """The time in checkpoints, shared out by what each cell of the slowest one costs to scan."""
        if self._estimate_s < _WORTH_ATTRIBUTING_S:
            return {}
        total_s = min(self._estimate_s, self.elapsed_s())
        scans = {label: _scan_s(label, value) for label, value in self._slowest.items()}
        return {label: total_s * scan_s / sum(scans.values()) for label, scan_s in scans.items()}


def _scan_s(label: str, value: object) -> float:
    changes, cells = Encoder().tracker(bytes(32)).changes, {label: value}
    times = [perf_counter()]
    try:
        for _ in range(4):
            changes(cells)
            times.append(perf_counter())
    except ReplayEncodingError:
        # The subject has changed it since, and its run has said so.
        times.append(perf_counter())
    return min(after - before for before, after in pairwise(times)) or 1e-9
