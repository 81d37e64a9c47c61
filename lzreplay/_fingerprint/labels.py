"""The user's rules for labels: which places selectors pick, and what was renamed.

A selector is `[TYPE:]LABEL[PATH]`. Types and labels may themselves hold colons, dots and brackets, so a
selector is not parsed once. It is held against each type and label, and every way of reading it counts.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple, Self

from lzreplay._encoding import Encoder
from lzreplay._encoding.paths import STEP_START, Pattern, Patterns, Pruning, matches, picking
from lzreplay.errors import ReplayUsageError

# A driver adds the cell LABEL + OPTIONAL to say that LABEL may be new. That cell itself is never compared.
OPTIONAL = ".__optional__"


_DOTTED_GLOB = re.compile(r"\.\*(?:\.[^\[{]*)?")
_ORDER_POSITION = re.compile(r"(?<=\.keys\(\))\[[\d*]+\]$")


class Kept(NamedTuple):
    """Cells without what is ignored, the `labels` that were dropped, and the selectors that matched.

    `inside` are those of the selectors that matched a place inside a value.
    """

    cells: dict[str, object]
    labels: set[str]
    selectors: set[str]
    inside: set[str]


@dataclass(frozen=True)
class LabelRules:
    """`ignore` and `accept` hold selectors. `rename` maps the old name of a label or a class to its new one.

    What is ignored is never digested. What is accepted or new is, and only a comparison lets it pass.
    """

    ignore: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    accept: tuple[str, ...] = ()
    allow_new: bool = False
    # Go on past each label's first divergence, to learn every place that an `accept` would have to name.
    exhaustive: bool = False
    # Those of `ignore` that pick whole labels only, since an earlier release recorded them so.
    label_globs: frozenset[str] = frozenset()
    # Pairs of names that a selector takes for one, where no rename applies.
    same_names: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if len(self.old_names) < len(self.rename):
            raise ReplayUsageError(
                "two renames lead to the same name, which would hide a change between them"
            )

    @property
    def old_names(self) -> dict[str, str]:
        return {new: old for old, new in self.rename.items()}

    def old_label(self, label: str) -> str | None:
        """What a renamed label was called. A rename also reaches the last part of a dotted one."""
        old_names = self.old_names
        if label in old_names:
            return old_names[label]
        head, dot, last = label.rpartition(".")
        return f"{head}{dot}{old_names[last]}" if last in old_names else None

    def without_renames(self) -> Self:
        """For the side that has the old names, where selectors must still pick the same places."""
        return replace(self, rename={}, same_names=(*self.same_names, *self.rename.items()))

    def ignoring(self, label: str, type: str | None = None) -> Patterns:
        """The paths that are ignored within a label, in a stream of this type."""
        return _patterns(self.ignore, self.label_globs, self._names, type, label)

    def accepting(self, label: str, type: str | None = None) -> Patterns:
        return _patterns(self.accept, frozenset(), self._names, type, label)

    def ignores(self, label: str, type: str | None = None) -> bool:
        """Whether the whole label is ignored."""
        return bool(self.ignore and picking(self.ignoring(label, type)))

    def without_ignored(self, cells: Mapping[str, object], type: str | None, encoder: Encoder) -> Kept:
        """A value with an ignored place inside it gives way to a description, which is only fit to encode."""
        pruning, names = Pruning(encoder), self._names
        kept = Kept({}, set(), set(), pruning.matched)
        for label, value in cells.items():
            # The tracker refuses a label that is no text.
            patterns = isinstance(label, str) and _patterns(self.ignore, self.label_globs, names, type, label)
            if not patterns:
                kept.cells[label] = value
            elif selectors := picking(patterns):
                kept.labels.add(label)
                kept.selectors.update(selectors)
            else:
                kept.cells[label] = pruning.without(value, patterns)
        kept.selectors.update(kept.inside)
        return kept

    @property
    def _names(self) -> tuple[tuple[str, str], ...]:
        return (*self.same_names, *self.rename.items())


def is_plain_glob(selector: str) -> bool:
    """Whether a selector can only be read as a glob for whole labels, of any type."""
    return ":" not in selector and not any(_readings(selector, None))


def parse_renames(renames: Iterable[str]) -> dict[str, str]:
    parsed: dict[str, str] = {}
    for rename in renames:
        old, _, new = (part.strip() for part in rename.partition("="))
        if not old or not new:
            raise ReplayUsageError(f"a rename is written OLD=NEW, not {rename!r}")
        if parsed.setdefault(old, new) != new:
            raise ReplayUsageError(f"{old!r} is renamed twice")
    return parsed


@lru_cache(maxsize=4096)
def _patterns(
    selectors: tuple[str, ...],
    label_globs: frozenset[str],
    same_names: tuple[tuple[str, str], ...],
    type: str | None,
    label: str,
) -> Patterns:
    found = set()
    for selector, name in ((one, name) for one in selectors for name in _all_names(label, same_names)):
        if selector in label_globs:
            rests = [""] if name == selector or fnmatchcase(name, selector) else []
        else:
            rests = [*_paths_within(name, selector, None)]
            for colon in re.finditer(":", selector) if type else ():
                if any(matches(one, selector[: colon.start()]) for one in _all_names(type or "", same_names)):
                    rests += _paths_within(name, selector[colon.end() :], type)
        found |= {Pattern(selector, rest) for rest in rests}
    return frozenset(found)


def _all_names(name: str, same_names: tuple[tuple[str, str], ...]) -> set[str]:
    head, dot, last = name.rpartition(".")
    pairs = [*same_names, *((new, old) for old, new in same_names)]
    whole = {other for one, other in pairs if one == name}
    return {name, *whole, *(f"{head}{dot}{other}" for one, other in pairs if one == last)}


def _paths_within(label: str, selector: str, type: str | None) -> Iterator[str]:
    """`selector` is without its type. An empty path stands for the whole label."""
    # `[abc]` is a set of characters, unless it holds quotes, as a key does.
    is_glob = matches if re.search(r"""\[['"]""", selector) else fnmatchcase
    if label == selector or is_glob(label, selector):
        yield ""
    yield from (path for glob, path in _readings(selector, type) if matches(label, glob))
    if selector.startswith("**."):
        # A label is a field too.
        yield from _paths_within(label, selector.removeprefix("**."), type)


def _readings(selector: str, type: str | None) -> Iterator[tuple[str, str]]:
    """Each way to cut a selector into a glob for labels, and a path."""
    for step in STEP_START.finditer(selector):
        glob, path = selector[: step.start()], _ORDER_POSITION.sub("", selector[step.start() :])
        if path.startswith("**"):
            yield glob or "*", path
        # `*.timeout` and `activity.*` are globs for labels with dots, and must not reach into values too.
        elif glob and (type or not _is_dotted_glob(glob, path)):
            yield glob, path


def _is_dotted_glob(glob: str, path: str) -> bool:
    if "**" in glob + path:
        return False
    return (glob.endswith("*") and path.startswith(".")) or bool(_DOTTED_GLOB.fullmatch(path))
