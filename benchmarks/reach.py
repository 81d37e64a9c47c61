"""Time what tracing a change's lines adds to `compare`, and what `--reach` adds to it, on the shop's store.

    python benchmarks/reach.py [--events N] [--rounds N]

The base is a comparison of a changed comment, for which nothing is traced. The edit changes a handler
and a constant and deletes a line, so both sides are traced. Each measure is the best of the rounds.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from processes import LZREPLAY, commit, measure
from store import SHOP, make_store

COMPARE = (*LZREPLAY, "compare", "shop.app:Shop", "shop.db", "--against", "HEAD", "--json")
EDITS = {
    "self.net * rate": "rate * self.net",
    'Decimal("0.01")': 'Decimal("1e-2")',
    "        assert line\n": "",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(SHOP / "shop", folder / "shop", ignore=shutil.ignore_patterns("__pycache__"))
        domain, appending = folder / "shop" / "domain.py", "        self.lines.append(line)\n"
        edited = original = domain.read_text().replace(appending, f"        assert line\n{appending}")
        domain.write_text(original)
        commit(folder, "shop")
        make_store(folder / "shop.db", options.events)
        for old, new in EDITS.items():
            edited = edited.replace(old, new)
        cases = {
            "a changed comment": (f"{original}# A comment.\n", []),
            "an edit": (edited, []),
            "an edit, with --reach": (edited, ["--reach"]),
        }
        costs = {case: [] for case in cases}
        for _ in range(options.rounds):
            for case, (text, flags) in cases.items():
                domain.write_text(text)
                costs[case].append(measure(*COMPARE, *flags, cwd=folder))
    base_s = min(cost.cpu_s for cost in costs["a changed comment"])
    for case, each in costs.items():
        cpu_s = min(cost.cpu_s for cost in each)
        reached = json.loads(each[0].output)["reach"]["changed_lines"]["reached"]
        print(
            f"compare of {case}: CPU {cpu_s:.2f} s ({cpu_s / base_s:.2f} times), {len(reached)} lines reached"
        )


if __name__ == "__main__":
    main()
