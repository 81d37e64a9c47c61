"""Check the tracker against the plain definition, under random edits in place.

    python -m tests.encoding.fuzzing CHECKPOINTS [FIRST_SEED]

The suite runs a few fixed seeds. This command runs for as long as you like, from a fresh seed.
"""

import copy
import random
import sys

from blake3 import blake3

from lzreplay._encoding import DIGEST_BYTES, Encoder, core_name
from lzreplay._encoding.rules import definition
from lzreplay._encoding.rules.rulebook import RULEBOOKS
from lzreplay._encoding.wire import hash_tree as tree
from lzreplay._encoding.wire import messagepack as frames
from lzreplay.errors import ReplayEncodingError
from tests.encoding.edits import Bag, Editor

KEY = bytes(range(32))
STEPS = 40
# The size of the main cell and how deep it nests, with how often to choose that. Branches begin at 64
# members, buckets split at 32 entries and again at about 512, and chunks gain a level at 4,096 members.
SHAPES = {
    (3, 2): 400,
    (3, 4): 200,
    (12, 2): 150,
    (66, 1): 200,
    (66, 2): 40,
    (12, 4): 20,
    (300, 2): 3,
    (600, 1): 6,
    (4100, 1): 1,
}


class Session:
    """One tracker, and the cells that it follows."""

    def __init__(self, seed):
        self.editor = editor = Editor(seed)
        size, room = editor.random.choices(list(SHAPES), list(SHAPES.values()))[0]
        self.cells = {"main": editor.container(room, size)}
        self.outermost = editor.mutable[-3:]
        self.cells["small"] = editor.value(1)
        if editor.chance(0.2):
            self.cells["main"] = editor.keep({"inner": self.cells["main"], "n": 1}, room + 1)
        self.copies = editor.plain and not editor.meddles and editor.chance(0.3)
        self.old_names = {"Bag": "Sack", "Size": "Width"} if editor.chance(0.05) else {}
        self.rules = editor.choose(list(RULEBOOKS.values()))
        self.encoder = Encoder(self.old_names, self.rules.version)
        self.tracker, self.digests = self.encoder.tracker(KEY), {}
        if editor.links_left:
            self.copies = False
            self.change_subject()

    def change_subject(self):
        """The subject holds the cells. It may be one from before, to which they still refer."""
        editor = self.editor
        if type(main := self.cells["main"]) in (list, dict) and editor.chance(0.5):
            # Its members stay, but what was their ancestor is one no more.
            self.cells["main"] = main.copy()
        editor.subjects.append(Bag())
        editor.subjects[-1].main = self.cells["main"]
        subject = editor.choose(editor.subjects)
        subject.main = self.cells["main"]
        self.encoder.look_from(subject, by_attributes=editor.chance(0.7))

    def defined(self, value, containers):
        return definition.write(value, containers, self.old_names, self.rules, self.encoder.standpoint)

    def check(self):
        shown = self.cells
        if self.copies and self.editor.chance(0.8):
            shown = self.editor.choose([copy.deepcopy, copy_each])(shown)
        try:
            now = {
                label: blake3(self.defined(value, tree), key=KEY).digest(DIGEST_BYTES)
                for label, value in self.cells.items()
            }
        except ReplayEncodingError:
            assert self.editor.subjects
            assert refusal_of(lambda: self.tracker.changes(shown))
            return False
        changes = self.tracker.changes(shown)
        changed = [label for label in now | self.digests if now.get(label) != self.digests.get(label)]
        assert changes == {label: now.get(label) for label in changed}
        self.digests = now
        return True

    def edit(self):
        editor = self.editor
        for _ in range(editor.choose([0, 1, 1, 1, 2, 3, 6])):
            editor.edit(*editor.choose(editor.choose([self.outermost, editor.mutable])))
        if editor.subjects and editor.chance(0.1):
            self.change_subject()
        if editor.chance(0.01):
            for _ in range(80):
                editor.edit(*self.outermost[-1])
        if editor.chance(0.05):
            labels = editor.random.sample(list(self.cells), len(self.cells))
            self.cells = {label: self.cells[label] for label in labels}
        if editor.chance(0.1):
            self.cells["small"] = editor.value(1)
        elif editor.chance(0.05):
            self.cells.pop("small", None)

    def read_while_it_changes(self):
        """Such a checkpoint has no right answer, but the next one does."""
        self.editor.meddlings_left = 3
        try:
            changes = self.tracker.changes(self.cells)
        except ReplayEncodingError:
            assert self.editor.subjects
            return
        finally:
            self.editor.meddlings_left = 0
        self.digests = {label: digest for label, digest in (self.digests | changes).items() if digest}

    def refuse(self):
        """Put in something that has no encoding, and take it out again."""
        target, _ = self.editor.choose(self.editor.mutable)
        if type(target) is list:
            target.append(object())
            refusal = refusal_of(lambda: [self.defined(value, tree) for value in self.cells.values()])
            if refusal:
                assert refusal_of(lambda: self.tracker.changes(self.cells))
            target.pop()


def copy_each(cells):
    return {label: copy.copy(value) for label, value in cells.items()}


def refusal_of(action):
    try:
        action()
    except ReplayEncodingError as error:
        return error
    return None


def fuzz(seed):
    session, step = Session(seed), 0
    try:
        for step in range(STEPS):  # noqa: B007
            session.check()
            session.edit()
            if session.editor.meddles and session.editor.chance(0.5):
                session.read_while_it_changes()
            if session.editor.chance(0.02):
                session.refuse()
        if session.check():
            session.tracker.audit()
            assert session.encoder.encode(session.cells) == session.defined(session.cells, frames)
    except AssertionError as error:
        raise AssertionError(f"seed {seed}, step {step}") from error


def main(checkpoints, first_seed=None):
    first_seed = random.randrange(2**48) if first_seed is None else first_seed
    print(f"Python {sys.version.split()[0]}, core {core_name()}, from seed {first_seed}", flush=True)
    for done in range(1, -(-checkpoints // STEPS) + 1):
        fuzz(first_seed + done - 1)
        if done % 250 == 0:
            print(f"{done * STEPS:,} checkpoints agree", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
