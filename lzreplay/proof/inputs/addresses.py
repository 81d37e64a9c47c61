"""Change where new objects are put in memory, and with it `id`, default hashes and their order.

The system's own randomisation moves whole pages, and so leaves the order of a set of objects alone.
"""

import random

_SIZES = range(16, 513, 16)
_BLOCKS_OF_A_SIZE = 256
_EMPTY_BYTES = b"".__sizeof__()


def scatter(level: int) -> list[object]:
    """Leave holes of every small size, in shuffled order. They last as long as the result is held."""
    if not level:
        return []
    blocks: list[object] = [object() for _ in range(_BLOCKS_OF_A_SIZE)]
    blocks += [float(number) for number in range(_BLOCKS_OF_A_SIZE)]
    for size in _SIZES:
        blocks += [bytes(max(2, size - _EMPTY_BYTES)) for _ in range(_BLOCKS_OF_A_SIZE)]
    random.Random(level).shuffle(blocks)
    del blocks[len(blocks) // 2 :]
    return blocks
