"""The narrowest `accept` that would clear a failing report."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from lzreplay._actions.command_lines import suggest
from lzreplay._base.user_code import user_modules
from lzreplay._check.check import Check
from lzreplay._check.privacy import public_words, withholds
from lzreplay._check.report import Report
from lzreplay._encoding.paths import ONE_OF_SEVERAL
from lzreplay._encoding.reading.difference import ORDER_STEP
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.leeway import Steps

IF_INTENDED = "If the change is intended"
IF_RENAMED = "If a label or a class has a new name, to go on comparing its values"
# More keys than this, with the same difference in each, are taken for the rows of a table.
_KEYS_NAMED = 3
_PLACES_NAMED = 8
_WORD_KEY = re.compile(r"\['(\w+)'\]")


def suggest_accept(report: Report, check: Check, *given: str, why: str = "REASON") -> dict[str, str]:
    """Entries for `Report.next_steps`, or none if no `accept` can clear the report."""
    base = check.configured
    if not check.name or not base or (base.subject, base.source) != (check.subject, check.source):
        return {}
    if not report.findings or report.errors or report.mismatches or report.has_faults:
        return {}
    if check.fingerprint not in (None, base.fingerprint):
        return {}
    # A suggestion is shown everywhere that the report is, so the terminal makes no exception.
    is_private = withholds(encrypted=report.encrypted, redact=check.redact, show_values=check.show_values)
    selectors = narrowest_selectors(report, public_words() if is_private else None)
    if not selectors:
        return {}
    steps = suggest(IF_INTENDED, "accept", check, *dict.fromkeys([*given, *selectors]), "--why", why)
    if renames := likely_renames(report):
        renaming = replace(check, rename={**check.rename, **renames})
        steps = suggest(IF_RENAMED, "accept", renaming, *given, "--why", why) | steps
    return steps


def refusing_whole(report: Report, findings: Iterable[ReplayDivergence]) -> Report:
    """A copy of the report, for which the advice names these findings' labels with no path."""
    labels: dict[str, set[tuple[str, Steps]]] = defaultdict(set)
    for finding in findings:
        labels[finding.stream].add((finding.label or "", ()))
    changes = [replace(one, refused=one.refused | labels[one.stream]) for one in report.changes]
    return replace(report, changes=changes)


def likely_renames(report: Report) -> dict[str, str]:
    """Each label and class that has gone, with the one that stands in its place."""
    return _renamed_labels(report) | _renamed_classes(report)


def _renamed_labels(report: Report) -> dict[str, str]:
    """A missing label is paired with the only new one of its stream, or the only one with its value."""
    streams: dict[str, list[ReplayDivergence]] = defaultdict(list)
    for finding in report.findings:
        streams[finding.stream].append(finding)
    renames, taken = dict[str, str](), {*report.rules.rename, *report.rules.rename.values()}
    for findings in streams.values():
        gone, new = ([one for one in findings if one.kind == kind] for kind in ("missing", "unexpected"))
        for old in gone:
            alike = [one for one in new if (one.seq, one.actual) == (old.seq, old.expected)]
            fitting = new if len(gone) == len(new) == 1 else alike
            label = fitting[0].label if len(fitting) == 1 else None
            if old.label and label and taken.isdisjoint([old.label, label]):
                renames[old.label] = label
                taken |= {old.label, label}
    return renames


def _renamed_classes(report: Report) -> dict[str, str]:
    values = [one for module in user_modules().values() for one in list(vars(module).values())]
    classes = [one for one in values if issubclass(type(one), type)]
    classes += [one for outer in classes for one in vars(outer).values() if issubclass(type(one), type)]
    defined, renames = {one.__qualname__ for one in classes}, dict[str, str]()
    taken = {*report.rules.rename, *report.rules.rename.values()}
    for finding in (one for one in report.findings if one.kind == "value"):
        old, new = _class_in(finding.expected), _class_in(finding.actual)
        if old and new in defined - taken and old not in defined | taken:
            renames[old] = new
            taken |= {old, new}
    return renames


def _class_in(value: str | None) -> str:
    """The class of a value that is shown as `Line(...)` or `Status.OPEN`, or that is a class."""
    shown = re.match(r"<class '?([\w.]+)|([A-Z_][\w.]*)[(.]", value or "")
    return (shown[1] or shown[2]) if shown else ""


def narrowest_selectors(report: Report, public: Collection[bytes] | None) -> list[str]:
    """Selectors that pick each place that was refused. Of keys, they spell out only the `public` ones."""
    places: dict[str, set[Steps]] = defaultdict(set)
    for changes in report.changes:
        for label, steps in changes.refused:
            root = f"{changes.type}:{label}" if changes.type else label
            places[root].add(tuple(_spelt(steps, public)))
    selectors = []
    for root, paths in sorted(places.items()):
        depth = max(map(len, paths))
        while len(merged := set(_merged({path[:depth] for path in paths}))) > _PLACES_NAMED:
            depth -= 1
        selectors += [root + "".join(map(_without_quotes, path)) for path in sorted(merged)]
    # What a terminal would garble, or a command line take for a flag.
    return [
        "".join(one if one.isprintable() else "?" for one in re.sub("^-", "?", text)) for text in selectors
    ]


def _spelt(steps: Steps, public: Collection[bytes] | None) -> Iterator[str]:
    for step in steps:
        if step.startswith("{"):
            # Only a large set is entered, so it may not be at another checkpoint.
            return
        if ONE_OF_SEVERAL.fullmatch(step):
            continue
        word = _WORD_KEY.fullmatch(step)
        is_known = step == ORDER_STEP or re.fullmatch(r"\[\d{1,4}\]", step)
        if public is None or is_known or (word[1] if word else step[1:]).encode() in public:
            yield step
        else:
            yield ".*" if step.startswith(".") else "[*]"
        if step == ORDER_STEP:
            return


def _merged(paths: Iterable[Steps]) -> Iterator[Steps]:
    """Paths that pick the same places, with `[*]` for the items of a list and the rows of a table."""
    rests: dict[str, set[Steps]] = defaultdict(set)
    for path in paths:
        if not path:
            yield ()
            return
        rests[path[0]].add(path[1:])
    members = [step for step in rests if step.startswith("[")]
    are_fields = all(map(_WORD_KEY.fullmatch, members)) and len(members) <= _KEYS_NAMED
    if len(members) > 1 and not are_fields:
        rests["[*]"] = set().union(*(rests.pop(step) for step in members))
    for step, inner in rests.items():
        yield from ((step, *rest) for rest in _merged(inner))


def _without_quotes(step: str) -> str:
    """`.tax` picks the key `['tax']` too, and is kinder to a shell."""
    word = _WORD_KEY.fullmatch(step)
    return f".{word[1]}" if word else step
