"""A feature is one thing that a sample should have an example of. A witness is such an example."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Set
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from lzreplay._base.text import count
from lzreplay._check.privacy import public_words

# In the order in which a budget is spent on them.
Kind = Literal[
    "line", "branch", "event_type", "outcome", "mark", "shape", "pair", "value", "extreme", "boundary"
]
KINDS: tuple[Kind, ...] = get_args(Kind)
CODE: tuple[Kind, ...] = ("line", "branch")
OF_DATA: tuple[Kind, ...] = ("shape", "value", "extreme")
# The steps of a path to any member of a list, and to the value of any key of a mapping.
ITEM, ENTRY = ("item",), ("entry",)

_Key = TypeVar("_Key")
_Offer = TypeVar("_Offer", bound=tuple[Any, ...])


class Feature(NamedTuple):
    """`path` leads into the payload of the event `name`. `detail` may be private, and is never shown."""

    kind: Kind
    name: str
    path: tuple[Hashable, ...] = ()
    detail: Hashable = None


class Witness(NamedTuple):
    """A stream that has a feature. The least is the best, so the choice does not depend on order.

    `size` is the stream's length or, in a single log, the seq at which the feature appears.
    `lot` is a hash of the id.
    """

    size: int
    lot: bytes
    stream: str


Witnesses = dict[Feature, Witness]


def keep_best(best: dict[_Key, _Offer], offers: Iterable[tuple[_Key, _Offer]]) -> None:
    for key, offer in offers:
        if offer < best.setdefault(key, offer):
            best[key] = offer


def described(features: Set[Feature]) -> Iterator[tuple[bool, str]]:
    """The features in words, with no value, and with no key that the user's code does not spell.

    Each comes with whether it is a matter of data alone, as a value or a pair is and a line is not.
    """
    words = public_words() if features else set()
    lacking = {one.name for one in features if one.kind == "event_type"}
    # An event type that is named stands for all that is in its payloads.
    features = {one for one in features if not (one.kind in OF_DATA and one.name in lacking)}

    def step(key: Hashable) -> str:
        if isinstance(key, str) and key.encode(errors="replace") in words:
            return f".{key}"
        return "[*]"

    places = Counter((one.kind, one.name + "".join(map(step, one.path))) for one in features)
    for (kind, place), number in places.items():
        if kind == "branch":
            yield False, f"a branch of the function at {place}"
        elif kind == "boundary":
            yield True, f"a value near the limit at {place}"
        elif kind in OF_DATA:
            yield True, f"{count(number, kind)} of {place}"
        else:
            yield kind == "pair", f"the line {place}" if kind == "line" else place
