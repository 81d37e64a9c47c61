import subprocess
import sys

SUBJECT = """
from money import Money

class Till:
    def apply(self, event):
        self.held = Money(event.payload)
"""
FILES = {
    "money": "class Money:\n    def __init__(self, cents):\n        self.cents = cents\n",
    "rounding": "import lzreplay, money\nlzreplay.register_encoder(money.Money, lambda m: m.cents // 100)",
    "plain": SUBJECT,
    "rounded": f"import rounding\n{SUBJECT}",
    "also_rounded": f"from rounding import money\n{SUBJECT}",
    "hooks": "import lzreplay, money\ndef blind():\n    lzreplay.register_encoder(money.Money, lambda m: 0)",
    "later": """
import rounding
from lzreplay import ReplayHarness, ReplayLog

def digest(subject):
    return ReplayHarness(subject).record(ReplayLog.from_records([("paid", 250)])).digest
""",
    "program": """
from lzreplay import ReplayHarness, ReplayLog, register_encoder

def digest(subject, **keywords):
    return ReplayHarness(subject, **keywords).record(ReplayLog.from_records([("paid", 250)])).digest

plain, rounded = digest("plain:Till"), digest("rounded:Till")
assert plain != rounded
assert digest("plain:Till") == plain
assert digest("also_rounded:Till") == digest("rounded:Till") == rounded

blind = digest("plain:Till", setup="hooks:blind")
assert (digest("plain:Till"), digest("rounded:Till")) == (plain, rounded)
assert digest("plain:Till", setup="hooks:blind") == blind

from concurrent.futures import ThreadPoolExecutor
subjects = ["plain:Till", "rounded:Till"] * 20
assert list(ThreadPoolExecutor(4).map(digest, subjects)) == [plain, rounded] * 20

assert __import__("later").digest("plain:Till") == rounded

import money, plain as module
assert digest(module.Till) == plain
register_encoder(money.Money, lambda one: one.cents // 100)
assert digest("plain:Till") == rounded
""",
}


def test_what_one_check_registers_does_not_reach_another(tmp_path):
    for name, text in FILES.items():
        (tmp_path / f"{name}.py").write_text(text)
    done = subprocess.run([sys.executable, "program.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
