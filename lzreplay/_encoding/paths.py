"""Patterns for the paths that findings show, and a value without the places that they pick."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

from lzreplay._encoding.encoder import Encoder, self_contained_bytes
from lzreplay._encoding.reading.decoding import element_format, lazily
from lzreplay._encoding.reading.difference import KEY_CHARACTERS, ORDER_STEP, attribute_step
from lzreplay._encoding.reading.rendering import show
from lzreplay._encoding.rules.ancestry import CONTAINS_ITSELF, Ancestry, NoTree
from lzreplay._encoding.rules.related_rows import reading_rows
from lzreplay._encoding.wire.terms import (
    CONTAINERS,
    SCALARS,
    Fields,
    Form,
    Items,
    Pairs,
    Refusal,
    Rewrites,
    StandIn,
    ordered,
    unordered,
)
from lzreplay.errors import ReplayEncodingError

STEP_START = re.compile(r"[.\[{]|\*\*")
# A cell that holds the values of several events has these keys, which a pattern need not spell out.
ONE_OF_SEVERAL = re.compile(r"\['event \d+'\]")

_ANY_DEPTH = re.compile(r"\.?\*\*|\[\*\*\]")
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_STEP = re.compile(rf"\.(?:(?!\*\*)[^.\[{{])+|\[(?:{_QUOTED}|[^\]'\"])*\]|\{{(?:{_QUOTED}|[^}}'\"])*\}}")
_WORD_KEY = re.compile(r"\['([^'.\[{\\]+)'\]")
# The part of a form that holds its members, and the step that leads there.
_INNER = {"tuple": (1, ""), "deque": (1, ""), "custom": (2, ""), "enum": (3, ".value")}
_INNER |= dict.fromkeys(("object", "record", "namedtuple"), (2, ""))
# It keeps the later items of a list in their positions.
_GAP = Form(("constant", "<ignored>"))
# A member whose value is ignored, but which must still be there.
_BLANK = Form(("constant", "<ignored>"))


class Pattern(NamedTuple):
    """The `rest` of a selector's path. With nothing left, the selector picks the place that was reached."""

    selector: str
    rest: str


Patterns = frozenset[Pattern]


def matches(text: str, glob: str) -> bool:
    """Only `*` and `?` are special."""
    return fnmatchcase(text, glob.replace("[", "[[]"))


def picking(patterns: Patterns) -> set[str]:
    """The selectors that pick the place that was reached, and so all that is inside it."""
    return {selector for selector, rest in patterns if not rest}


def hiding_absence(selectors: Iterable[str]) -> set[str]:
    """Those that also hide whether the member that they pick is there. A last `[*]` picks only its value."""
    return {selector for selector in selectors if not selector.endswith("[*]")}


def selectors_of(patterns: Patterns, steps: Iterable[str]) -> set[str]:
    """The selectors that pick the place at the end of these steps, or one on the way there."""
    found = picking(patterns)
    for step in steps:
        found |= picking(patterns := after(patterns, step))
    return found


@lru_cache(maxsize=2**14)
def after(patterns: Patterns, step: str) -> Patterns:
    """What is left of the patterns that lead through one step, such as `.price` or `[3]`."""
    if not step or ONE_OF_SEVERAL.fullmatch(step):
        return patterns
    return frozenset(Pattern(one.selector, rest) for one in patterns for rest in _rests(one.rest, step))


def _rests(rest: str, step: str) -> Iterator[str]:
    if deep := _ANY_DEPTH.match(rest):
        yield rest
        yield from _rests(rest[deep.end() :], step) if rest[deep.end() :] else [""]
        return
    spellings = [step]
    if word := _WORD_KEY.fullmatch(step):
        spellings += [f".{word[1]}", f'["{word[1]}"]']
    # A name or a key may hold any character, so a path that was pasted is first taken as it stands.
    if rest.startswith(step) and (rest == step or STEP_START.match(rest, len(step))):
        yield rest.removeprefix(step)
    elif (head := _STEP.match(rest)) and any(matches(one, head[0]) for one in spellings):
        yield rest[head.end() :]


def _has_cycle(value: object) -> bool:
    try:
        self_contained_bytes(value)
    except ReplayEncodingError as error:
        return error.reason == CONTAINS_ITSELF
    return False


class Pruning:
    """Describes values without the places that patterns pick. `matched` gathers the selectors that did."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._ancestry = Ancestry()
        # Set while a value with a cycle is pruned.
        self._reach: Callable[[object, Patterns], None] | None = None
        self._given: Rewrites = {}
        self.matched: set[str] = set()

    def without(self, value: object, patterns: Patterns) -> object:
        """Something to encode in the value's place, or the value itself if nothing in it is picked.

        What cannot be described is left as it is, for the encoder to refuse.
        """
        with_cycles = partial(self._with_cycles, value, patterns)
        with reading_rows():
            try:
                pruned = self._without(value, patterns)
            except NoTree:
                with_cycles()  # To learn now which selectors match.
                return StandIn.for_cycles(with_cycles)
        return value if pruned is value else StandIn(pruned, with_cycles)

    def _with_cycles(self, root: object, patterns: Patterns) -> tuple[object, Rewrites]:
        """Each object is written once, so it loses what is picked on any of the ways to it."""
        given: Rewrites = {}
        if type(root) is StandIn and root.with_cycles:
            root, given = root.with_cycles()
        rewrites = dict(given)
        shapes: dict[int, object] = {}
        reached: dict[int, Patterns] = {}
        pending: dict[int, object] = {}

        def reach(value: object, more: Patterns) -> None:
            if not more <= (known := reached.get(id(value), frozenset())):
                reached[id(value)], pending[id(value)] = known | more, value

        self._reach, self._given = reach, given
        try:
            root = self._without(root, patterns)
            while pending:
                key, value = pending.popitem()
                with suppress(Refusal, ReplayEncodingError):
                    if key not in shapes:
                        shapes[key] = self._shape(value)
                    prune = self._of_shape if shapes[key] is value else self._without
                    if (pruned := prune(shapes[key], reached[key])) is not value:
                        rewrites[key] = value, pruned
        finally:
            self._reach, self._given = None, {}
        return root, rewrites

    def _shape(self, value: object) -> object:
        if id(value) in self._given:
            return self._given[id(value)][1]
        return value if type(value) in CONTAINERS else self._encoder.describe(value)

    def _without(self, value: object, patterns: Patterns) -> object:
        if type(value) in SCALARS or not patterns:
            return value
        subject, by_attributes = self._encoder.standpoint.view
        if by_attributes and value is subject:
            return value
        if self._reach and self._encoder.has_identity(type(value)):
            self._reach(value, patterns)
            return value
        if self._ancestry.stops_at(value):
            if self._reach:
                return value
            raise NoTree
        self._ancestry.enter(value)
        try:
            shape = self._shape(value)
            is_container = shape is value and type(value) in CONTAINERS
            pruned = (self._of_shape if is_container else self._without)(shape, patterns)
        except (Refusal, ReplayEncodingError):
            return value
        finally:
            self._ancestry.leave(value)
        # A description may hold objects that were made for it, and are yet to be rewritten.
        return value if pruned is shape and not self._reach else pruned

    def _of_shape(self, shape: Any, patterns: Patterns) -> object:
        cls = type(shape)
        if cls is Form:
            return self._of_form(shape, patterns)
        if cls is list or cls is Items:
            items = self._members(shape, (f"[{index}]" for index in range(len(shape))), patterns)
            while items and items[-1] is _GAP:
                items.pop()
            return shape if items is None else Items(items)
        keys, values = shape if cls is Pairs else (list(shape), list(shape.values()))
        steps = (self._attribute(key) if cls is Fields else f"[{self._key(key, patterns)}]" for key in keys)
        if (members := self._members(values, steps, patterns)) is None:
            return shape
        kept = [(key, member) for key, member in zip(keys, members, strict=True) if member is not _GAP]
        return Fields(kept) if cls is Fields else Pairs([key for key, _ in kept], [one for _, one in kept])

    def _members(
        self, members: Sequence[object], steps: Iterable[str], patterns: Patterns
    ) -> list[Any] | None:
        """With a gap for each that is picked, or None if all stay as they are."""
        pruned: list[object] = []
        for member, step in zip(members, steps, strict=True):
            if not (inner := after(patterns, step)):
                pruned.append(member)
            elif self._picks(inner):
                pruned.append(_GAP if hiding_absence(picking(inner)) else _BLANK)
            else:
                pruned.append(self._without(member, inner))
        return None if all(new is old for new, old in zip(pruned, members, strict=True)) else pruned

    def _of_form(self, form: Form, patterns: Patterns) -> Form:
        kind, parts = form[0], list(form)
        if (
            kind == "tuple"
            and len(pair := form[1]) == 2
            and isinstance(pair[0], type)
            and type(pair[1]) is dict
        ):
            # A path reads this pair as an object.
            state = self._without(pair[1], patterns)
            parts[1] = pair if state is pair[1] else Items([pair[0], state])
        elif kind in _INNER:
            index, step = _INNER[kind]
            inner = after(patterns, step)
            parts[index] = _GAP if self._picks(inner) else self._without(form[index], inner)
        if kind == "namedtuple" and parts[2] is not form[2]:
            parts[3] = Items(name for name in form[3] if name in parts[2])
        elif kind == "deque" and self._picks(after(patterns, ".maxlen")):
            parts[2] = None
        elif kind == "set":
            members = form[1].keys
            kept = [
                one for one in members if not self._picks(after(patterns, f"{{{self._key(one, patterns)}}}"))
            ]
            parts[1] = form[1] if len(kept) == len(members) else unordered(kept)
        elif kind == "ordered_dict":
            whole = Pairs(form[1], form[2])
            entries = list(zip(*(pruned := self._of_shape(whole, patterns)), strict=True))  # type: ignore[misc]
            if self._picks(after(patterns, ORDER_STEP)):
                return ordered(sorted(entries, key=lambda entry: self._encoder.encode(entry[0])))
            return form if pruned is whole else ordered(entries)
        elif kind == "ndarray":
            parts[3] = self._elements(form, patterns)
        return form if all(new is old for new, old in zip(parts, form, strict=True)) else Form(parts)

    def _elements(self, array: Form, patterns: Patterns) -> object:
        _, dtype, shape, elements = array
        if not (element := element_format(dtype)):
            return self._without(elements, after(patterns, ".flat"))
        if not any("[" in rest for _, rest in patterns):
            return elements
        zeroed = bytearray(elements)
        for position, index in enumerate(product(*map(range, shape))):
            if self._picks(after(patterns, str(list(index)))):
                zeroed[position * element.size : (position + 1) * element.size] = bytes(element.size)
        return bytes(zeroed)

    def _picks(self, patterns: Patterns) -> bool:
        selectors = picking(patterns)
        self.matched |= selectors
        return bool(selectors)

    def _key(self, key: object, patterns: Patterns) -> str:
        if type(key) in (str, int) and len(text := repr(key)) <= KEY_CHARACTERS:
            return text
        if (type(key) is tuple or self._encoder.has_identity(type(key))) and _has_cycle(key):
            if not self._reach:
                raise NoTree
            # It is written elsewhere, and showing it would encode all that it leads to.
            self._without(key, after(patterns, "{...}"))
            return "..."
        return show(lazily(self._encoder.encode(key)), KEY_CHARACTERS)

    def _attribute(self, name: object) -> str:
        if type(name) is str and name.isidentifier():
            return f".{name}"
        return attribute_step(lazily(self._encoder.encode(name)))
