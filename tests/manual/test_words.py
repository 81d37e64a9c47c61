"""What a report can print is plain, or the manual explains it."""

import ast
import re
from functools import cache
from typing import get_args

from lzreplay._base.notes import Topic, as_topic
from lzreplay._cli.verdict import EXIT_CODES
from lzreplay._fingerprint.divergence import CELL_KINDS
from lzreplay._proof.conditions import CAUSES
from lzreplay._proof.reads import OUTSIDE, TIMING
from lzreplay._replay.run import MATCHED, MATCHED_INSIDE
from lzreplay.sim._runs.outcome import FailureKind
from tests.support import ROOT

REPORTS = (ROOT / "docs" / "reference" / "reports.md").read_text("utf-8")
RETIRED = re.compile(
    r"\b(cell|trial|lab|holder|witness|stand-in|(?:a|the|each|lost) share|examination|inquiry|guilty)s?\b",
    re.I,
)
# A CSV file and a reactive graph have cells of their own.
HAVE_CELLS = ("csv_records.py", "reactive/subject.py", "rules/signals.py")


def text_of(node, constants=None):
    if isinstance(node, ast.Name):
        return (constants or {}).get(node.id)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def names_in(nodes):
    """The topics of notes and the kinds of finding that a module spells out, or names by a constant."""
    assignments = (node for node in nodes if isinstance(node, ast.Assign))
    constants = {getattr(one.targets[0], "id", None): text_of(one.value) for one in assignments}
    topics, kinds = [], []
    for node in nodes:
        if isinstance(node, ast.Subscript) and getattr(node.value, "attr", None) == "notes":
            topics.append(text_of(node.slice, constants))
        elif isinstance(node, ast.Call):
            called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if called == "Topic" and text_of(node.args[0]):
                topics.append(Topic(*map(text_of, node.args)))
            # What a reader of inputs notes is a cause.
            elif called == "note" and "reader" not in ast.unparse(node.func):
                topics.append(text_of(node.args[0], constants))
            elif called in ("ReplayDivergence", "replace"):
                kinds += (text_of(one.value, constants) for one in node.keywords if one.arg == "kind")
    return [as_topic(topic) for topic in topics if topic], [kind for kind in kinds if kind]


def jargon_in(nodes):
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = (text_of(node) for node in nodes if node not in docstrings)
    # Lists of names have no small words between them.
    return [text for text in texts if text and re.search(r" [a-z]{1,4} ", text) and RETIRED.search(text)]


@cache
def printable_words():
    """The topics, the kinds of finding, and the messages with jargon, of all the source."""
    topics, kinds, jargon = [], [], []
    for file in [*(ROOT / "lzreplay").rglob("*.py"), *(ROOT / "adapters").rglob("*.py")]:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        own_topics, own_kinds = names_in(nodes)
        topics += own_topics
        kinds += own_kinds
        if not file.as_posix().endswith(HAVE_CELLS):
            jargon += (f"{file.name}: {text}" for text in jargon_in(nodes))
    return topics, kinds, jargon


def section(heading):
    return REPORTS.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def unlisted(heading, names):
    return sorted({name for name in names if f"`{name}`" not in section(heading)})


def test_every_outcome_kind_and_cause_is_explained():
    _, kinds, _ = printable_words()
    assert {"stopped", "command", "snapshot"} <= set(kinds)
    simulated = [kind for part in get_args(FailureKind) for kind in get_args(part)]
    assert unlisted("Exit codes", EXIT_CODES) == []
    assert unlisted("Kinds of finding", [*kinds, *CELL_KINDS, *simulated]) == []
    # Reads of the machine are only ever listed in a note.
    assert unlisted("Causes", {*CAUSES.values(), *OUTSIDE, *TIMING} - {"machine"}) == []


def test_every_note_is_explained_under_its_heading():
    topics, _, _ = printable_words()
    assert {"unobserved", "faults_under_both_versions", "parts_not_found"} <= set(topics)
    rows = {f"| {one.heading} | `{one}` |" for one in topics if one not in (MATCHED, MATCHED_INSIDE)}
    assert sorted(row for row in rows if row not in section("Notes")) == [], "add these to reports.md"


def test_no_message_has_a_word_that_only_the_code_knows():
    _, _, jargon = printable_words()
    assert jargon == []


def test_planted_words_are_found():
    source = '"""A trial is a run."""\nrun.note("odd_thing", [f"the share of {name} was a lost trial"])'
    nodes = list(ast.walk(ast.parse(source)))
    assert jargon_in(nodes) == ["the share of ", " was a lost trial"]
    assert unlisted("Notes", names_in(nodes)[0]) == ["odd_thing"]
