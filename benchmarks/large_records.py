"""Measure the peak memory of `record` and `verify` on a log of large payloads, in each form of file.

    python benchmarks/large_records.py [--events N] [--form FORM]...

The exit code is 1 if a peak misses its target, which holds for any number of events.
"""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path

from processes import LZREPLAY, measure

MAX_PEAK_MB = 150
PAYLOAD_BYTES = 2_000_000


class Sizes:
    def __init__(self):
        self.total = 0

    def apply(self, event):
        self.total += len(event.payload["text"])


def records(seqs, size=PAYLOAD_BYTES):
    return ({"seq": seq, "name": "scanned", "payload": {"text": f"{seq:x<{size}}"}} for seq in seqs)


def as_lines(file, events):
    file.writelines(json.dumps(record) + "\n" for record in records(range(events)))


def newest_first(file, events):
    file.writelines(json.dumps(record) + "\n" for record in records(range(2**70 + events, 2**70, -1)))


def after_small_ones(file, events):
    """Nothing at the start of this log warns of the large payloads."""
    for part in (records(range(256), 10), records(range(256, 256 + events))):
        file.writelines(json.dumps(record) + "\n" for record in part)


def in_a_wrapper(file, events):
    file.writelines(
        ("," if one["seq"] else '{"events": [') + json.dumps(one) for one in records(range(events))
    )
    file.write("]}")


def as_csv(file, events):
    rows = csv.writer(file)
    rows.writerow(["seq", "name", "payload"])
    rows.writerows([one["seq"], one["name"], json.dumps(one["payload"])] for one in records(range(events)))


FORMS = {form.__name__: form for form in (as_lines, newest_first, after_small_ones, in_a_wrapper, as_csv)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=150)
    parser.add_argument("--form", choices=FORMS, action="append")
    options = parser.parse_args()
    print(f"{options.events:,} payloads of {PAYLOAD_BYTES / 1e6:g} MB. Peak MB, at most {MAX_PEAK_MB}:")
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        log, fingerprint = Path(folder, "log"), Path(folder, "log.lzfp")
        for form in options.form or FORMS:
            with log.open("w", newline="") as file:
                FORMS[form](file, options.events)
            for command, *rest in (["record", "-o", fingerprint, "--force"], ["verify", fingerprint]):
                cost = measure(
                    *LZREPLAY, command, "large_records:Sizes", log, *rest, cwd=Path(__file__).parent
                )
                peaks.append(cost.peak_mb)
                print(f"{form:18} {command:8} {cost.peak_mb:7.1f}")
    return int(max(peaks) > MAX_PEAK_MB)


if __name__ == "__main__":
    sys.exit(main())
