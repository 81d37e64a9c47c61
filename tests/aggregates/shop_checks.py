"""Run in a folder with an edited shop: print what each check that needs one process only finds.

Arguments: the store that the unedited shop wrote, its fingerprint, an empty store that the
environment names too, and the names of the checks (all by default).
"""

import dataclasses
import functools
import json
import os
import sys
from contextlib import closing

import fill
from lzreplay_adapters.aggregates import check_saves
from shop.app import Shop

from lzreplay import ReplayDivergenceError, ReplayFingerprint, ReplayHarness

old_store, fingerprint_path, own_store, *wanted = sys.argv[1:]
old = ReplayFingerprint.load(fingerprint_path)


def raised_by(check):
    try:
        check()
    except ReplayDivergenceError as error:
        return error.divergences
    return ()


@functools.cache
def fill_checking_saves():
    """Go on after a finding, to fill the store."""
    findings = []

    def save(aggregate):
        def checked():
            with check_saves(shop):
                Shop.save(shop, aggregate)

        findings.extend(raised_by(checked))

    with closing(Shop()) as shop:
        shop.save = save
        fill.fill(shop, 2)
    return findings


def verified(*kinds):
    return [found for found in ReplayHarness(Shop).check(old_store, old) if not kinds or found.kind in kinds]


def proved(*kinds):
    findings = raised_by(lambda: ReplayHarness(Shop).prove(old_store, fresh=False))
    return [found for found in findings if found.kind in kinds]


def own_snapshots():
    fill_checking_saves()
    return ReplayHarness(Shop).check(own_store, ReplayHarness(Shop).record(own_store))


def verified_with_vat():
    os.environ["SHOP_VAT"] = "0.19"
    return verified()


CHECKS = {
    "old_fingerprint": lambda: verified("value", "missing", "unexpected", "raised"),
    "snapshot_vs_replay_old_store": lambda: verified("snapshot", "raised"),
    "two_replays_one_process": lambda: proved("value", "missing", "unexpected", "raised"),
    "event_changed_by_replay_old_store": lambda: proved("event_mutated"),
    "live_vs_rebuilt": fill_checking_saves,
    "snapshot_vs_replay_own_store": own_snapshots,
    "old_fingerprint_with_SHOP_VAT=0.19": verified_with_vat,
}
print(json.dumps({name: list(map(dataclasses.asdict, CHECKS[name]())) for name in wanted or CHECKS}))
