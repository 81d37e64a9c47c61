"""Notice whether the subject's code has to do with sets, and so deserves more hash seeds."""

import dis
from types import FrameType

from lzreplay.proof.peeking import stored_attributes

_NAMES = frozenset(["set", "frozenset", "hash", "union", "intersection", "difference", "keys"])


def has_sets(frame: FrameType) -> bool:
    """Whether the function makes a set, is given one, or names one on `self` or in its module."""
    function, given = frame.f_code, frame.f_locals
    subject = given.get("self")
    spaces = [frame.f_globals, stored_attributes(subject), *map(vars, type(subject).__mro__)]
    named = [space.get(name) for space in spaces for name in function.co_names]
    return (
        not _NAMES.isdisjoint(function.co_names)
        or any(type(value) in (set, frozenset) for value in (*function.co_consts, *given.values(), *named))
        or dis.opmap["BUILD_SET"] in function.co_code[::2]
    )
