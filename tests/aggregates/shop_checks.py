"""Run in a folder with an edited shop: print what each check that needs one process only finds.

Arguments: the store that the unedited shop wrote, its fingerprint, and an empty store that the
environment names too.
"""

import dataclasses
import json
import os
import sys

import fill
from lzreplay_adapters.aggregates import check_saves
from shop.app import Shop

from lzreplay import ReplayDivergenceError, ReplayFingerprint, ReplayHarness

old_store, fingerprint_path, own_store = sys.argv[1:]
old = ReplayFingerprint.load(fingerprint_path)
found = {}


def raised_by(check):
    try:
        check()
    except ReplayDivergenceError as error:
        return error.divergences
    return ()


def fill_checking_saves():
    """Go on after a finding, to fill the store."""
    findings = []

    def save(aggregate):
        def checked():
            with check_saves(shop):
                Shop.save(shop, aggregate)

        findings.extend(raised_by(checked))

    with Shop() as shop:
        shop.save = save
        fill.fill(shop, 2)
    return findings


found["old_fingerprint"] = ReplayHarness(Shop).check(old_store, old)
found["snapshot_vs_replay_old_store"] = [
    f for f in found["old_fingerprint"] if f.kind in ("snapshot", "raised")
]
proved = raised_by(lambda: ReplayHarness(Shop).prove(old_store, fresh=False))
found["two_replays_one_process"] = [f for f in proved if f.kind != "snapshot"]
found["event_changed_by_replay_old_store"] = [f for f in proved if f.kind == "event_mutated"]
found["live_vs_rebuilt"] = fill_checking_saves()
own = ReplayHarness(Shop).check(own_store, ReplayHarness(Shop).record(own_store))
found["snapshot_vs_replay_own_store"] = [f for f in own if f.kind == "snapshot"]
os.environ["SHOP_VAT"] = "0.19"
found["old_fingerprint_with_SHOP_VAT=0.19"] = ReplayHarness(Shop).check(old_store, old)
print(json.dumps({check: list(map(dataclasses.asdict, findings)) for check, findings in found.items()}))
