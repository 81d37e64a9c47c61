"""Stores of the `eventsourcing` library: one stream for each aggregate, or the whole log for a projection.

It does not check commands, process policies, or what lives outside an aggregate's own attributes.
No replay can see state that was changed outside an event: `check_saves` is for that.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lzreplay_adapters.aggregates.saves import check_saves

__all__ = ["check_saves"]

# The code of each test that pytest has begun. Such a function may expect an error of `check_saves`.
TEST_FUNCTIONS: set[object] = set()


def __getattr__(name: str) -> object:
    # Every command and every pytest run imports this package, and few of them need `eventsourcing`.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lzreplay_adapters.aggregates.saves import check_saves

    return check_saves
