"""A small subject, with planted bugs, and projects on disk that hold it."""

import json

from lzreplay import ReplayEvent, ReplayLog


class Till:
    def __init__(self):
        self.total = 0
        self.sales = []

    def apply(self, event):
        self.total += event.payload["cents"]
        self.sales.append({"name": event.name, "cents": event.payload["cents"]})

    def observe(self):
        return {"total": self.total, "sales": self.sales}


def overcharging(from_seq):
    class Overcharging(Till):
        def apply(self, event):
            super().apply(event)
            self.total += event.seq >= from_seq

    return Overcharging


def sale(seq, cents=None):
    return ReplayEvent(seq, "sale", {"cents": 100 + seq if cents is None else cents})


def sales(seqs):
    return ReplayLog(map(sale, range(seqs) if isinstance(seqs, int) else seqs))


TILL_MODULE = """\
class Till:
    def __init__(self):
        self.total = 0
        self.count = 0

    def apply(self, event):
        self.total += event.payload["cents"]
        self.count += 1
"""


class Project:
    """A folder with `till.py`, and `log.jsonl` with `tills` interleaved streams."""

    def __init__(self, folder, tills=3, events=4):
        self.folder = folder
        self.rows = [self.row(f"till-{till}", seq) for seq in range(1, events + 1) for till in range(tills)]
        (folder / "till.py").write_text(TILL_MODULE)
        self.save()

    @staticmethod
    def row(till, seq):
        return {"till": till, "seq": seq, "name": "sale", "payload": {"cents": 100 * seq}}

    def save(self):
        (self.folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in self.rows))

    def edit(self, old, new):
        module = self.folder / "till.py"
        assert old in module.read_text()
        module.write_text(module.read_text().replace(old, new))


RECORD = ("record", "till:Till", "log.jsonl", "-o", "till.lzfp", "--stream-field", "till")
VERIFY = ("verify", "till:Till", "log.jsonl", "till.lzfp")
