"""A budget that the application charges its buffers to. It does not watch Python's own allocations."""

from lzreplay.sim.lifetime import require_alive
from lzreplay.sim.recorder import Recorder
from lzreplay.sim.tape import U64_LIMIT, require_int


class Allocator:
    def __init__(self, recorder: Recorder, node: str) -> None:
        self._recorder, self._node = recorder, node
        self.used_bytes = 0

    def allocate(self, size_bytes: int) -> None:
        require_alive()
        require_int("the size", size_bytes, 0, U64_LIMIT - 1)
        faults = self._recorder.faults
        request = {"node": self._node, "size_bytes": size_bytes}
        self._recorder.emit("sim.memory.allocate", request)
        budget = faults.memory_budget_bytes
        if budget is not None and self.used_bytes + size_bytes > budget:
            raise MemoryError(f"{size_bytes} bytes are over budget: {self.used_bytes} of {budget} are in use")
        if self._recorder.inject("memory.failure", faults.allocation_failure, **request):
            raise MemoryError(f"injected failure to allocate {size_bytes} bytes")
        self.used_bytes += size_bytes

    def free(self, size_bytes: int) -> None:
        require_alive()
        if not 0 <= size_bytes <= self.used_bytes:
            raise ValueError(f"cannot free {size_bytes} bytes: {self.used_bytes} are in use")
        self._recorder.emit("sim.memory.free", {"node": self._node, "size_bytes": size_bytes})
        self.used_bytes -= size_bytes
