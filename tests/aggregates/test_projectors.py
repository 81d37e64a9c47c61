"""A projector's state is what one call with None and an iterator of the events gives."""

import itertools
from functools import reduce

import pytest
from eventsourcing.application import project_aggregate
from lzreplay_adapters.aggregates import check_saves

from lzreplay import (
    ReplayDivergenceError,
    ReplayFingerprint,
    ReplayHarness,
    ReplaySubjectError,
    ReplayUsageError,
)
from tests.aggregates import projected
from tests.aggregates.models import Meter, Meters, write_meters
from tests.aggregates.projected import ACCOUNT_ID, Account, Bank, Paid, bank_with, ordinary
from tests.support import ROOT

STYLES = [
    ordinary,
    projected.ignoring_its_first_argument,
    projected.taking_next,
    projected.with_a_local_total,
]


def record(bank, projector, stride=1):
    return ReplayHarness(bank, stride, projector=projector, values=True).record(bank)


@pytest.mark.parametrize("stride", [1, 4])
@pytest.mark.parametrize("style", STYLES)
def test_every_style_gives_the_same_fingerprint_and_shows_a_change(style, stride, monkeypatch):
    bank = bank_with(*[10] * 21)
    fingerprint = record(bank, ordinary, stride)
    harness = ReplayHarness(bank, stride, projector=style)
    harness.verify(bank, fingerprint)
    monkeypatch.setattr(Account, "fee_from", 110)
    [found] = harness.check(bank, fingerprint)
    assert (found.type, found.seq, found.label, found.expected) == ("Account", 12, "balance", "120")
    assert found.actual == str(bank.repository.get(ACCOUNT_ID, version=12, projector_func=style).balance)


def test_state_in_a_local_that_matters_only_late_is_right_at_every_event():
    def noting_the_first(account, events):
        first = None
        for event in events:
            first, account = first or event, (account or Account()).apply(event)
            if event.originator_version == 35:
                account.first = first.amount
        return account

    def from_the_start(_, events):
        return noting_the_first(None, events)

    bank = bank_with(*range(1, 41))
    assert record(bank, noting_the_first) == record(bank, from_the_start)


@pytest.mark.parametrize("reads_a_clock", [False, True])
def test_an_ordinary_projector_is_given_each_event_a_few_times_only(reads_a_clock):
    given = itertools.count()

    def counting(account, events):
        for event in events:
            account, now = ordinary(account, [event]), next(given)
            account.seen_at = now if reads_a_clock else None
        return account

    record(bank_with(*[1] * 500), counting)
    assert next(given) < 500 * 10


def in_pairs(_, events):
    account = Account()
    for pair in zip(events, events, strict=True):
        reduce(Account.apply, pair, account)
    return account


def test_a_projector_may_refuse_events_that_are_saved_together(monkeypatch):
    bank = bank_with(5, -5, 7, -7)
    fingerprint = record(bank, in_pairs)
    monkeypatch.setattr(Account, "fee_from", 7)
    [found] = ReplayHarness(bank, projector=in_pairs).check(bank, fingerprint)
    assert (found.seq, found.label, found.actual) == (4, "balance", "-1")


@pytest.mark.parametrize("stride", [1, 100])
@pytest.mark.parametrize("style", STYLES)
def test_an_exception_is_reported_at_its_event(style, stride):
    with pytest.raises(ReplayDivergenceError, match="TypeError") as raised:
        record(bank_with(1, 2, "three", 4), style, stride)
    assert (raised.value.first.kind, raised.value.first.seq) == ("raised", 3)


def test_a_projector_that_stops_fitting_does_not_give_way_to_mutate_unnoticed(sqlite):
    def without_return(meter, events):
        project_aggregate(meter, events)

    write_meters(sqlite.env, ["gas"])
    sound, broken = (ReplayHarness(Meters, projector=one) for one in (project_aggregate, without_return))
    [found] = broken.check(sqlite.source, sound.record(sqlite.source))
    assert (found.kind, found.label) == ("missing", "__rebuilt_by__")
    by_mutate = broken.record(sqlite.source)
    assert list(broken.report.notes["projectors_that_rebuild_no_stream"]) == [without_return.__qualname__]
    sound.verify(sqlite.source, by_mutate)


@pytest.mark.parametrize("broken", [lambda meter, events: None, lambda meter, events: meter.name])
def test_check_saves_fails_if_a_given_projector_only_gave_way_to_mutate(broken):
    with (
        pytest.raises(ReplaySubjectError, match="rebuilt by <lambda>"),
        check_saves(Meters, projector=broken),
    ):
        Meters().save(Meter("gas"))


@pytest.mark.parametrize("names", [("gas", "water"), ("water", "gas")])
def test_check_saves_fails_if_a_projector_rebuilds_only_some_of_a_class(names):
    def only_gas(meter, events):
        meter = project_aggregate(meter, events)
        return meter if meter.name == "gas" else None

    with check_saves(Meters, projector=only_gas):
        Meters().save(Meter("gas"))
    with pytest.raises(ReplaySubjectError, match="one saved Meter"), check_saves(Meters, projector=only_gas):
        Meters().save(*map(Meter, names))


def test_check_saves_lets_a_projector_return_none_for_another_kind():
    def only_accounts(account, events):
        paid = [event for event in events if isinstance(event, Paid)]
        return ordinary(account, paid) if paid else None

    bank, account = bank_with(1, 2), Account()
    account.id, account.version, account.balance = ACCOUNT_ID, 3, 6
    with check_saves(bank, projector=only_accounts, ignore=["id", "version"]) as check:
        bank.save(Meter("gas"))
        bank.save(account, Paid(ACCOUNT_ID, 3, 3))
    assert check.checked == 2


def test_a_suite_names_a_projector_that_rebuilt_nothing(pytester):
    pytester.makepyfile(
        test_it="""
        from eventsourcing.application import Application, project_aggregate as sound
        from eventsourcing.domain import Aggregate

        def broken(aggregate, events):
            sound(aggregate, events)

        def test_save():
            Application().save(Aggregate())
        """
    )
    options = [f"--lzreplay-projector=test_it:{name}" for name in ("broken", "sound")]
    result = pytester.runpytest_subprocess("--lzreplay-check-saves", *options)
    result.stdout.fnmatch_lines(["*1 saved aggregate*Projectors that rebuilt nothing: test_it:broken"])


def test_a_projector_that_is_not_given_again_is_named_and_the_code_is_not_blamed(sqlite):
    write_meters(sqlite.env, ["gas"])
    fingerprint = ReplayHarness(Meters, projector=project_aggregate).record(sqlite.source)
    with pytest.raises(ReplayUsageError, match="recorded with --projector"):
        ReplayHarness(Meters).verify(sqlite.source, fingerprint)


def test_an_aggregate_with_no_state_is_not_a_pass():
    with pytest.raises(ReplaySubjectError, match="nothing was observed"):
        record(bank_with(1, 2), lambda _, events: Account())


@pytest.mark.parametrize("style", STYLES)
def test_a_save_is_compared_with_one_call(style):
    bank, account = bank_with(1, 2), Account()
    account.id, account.version, account.balance = ACCOUNT_ID, 3, 6
    with check_saves(bank, projector=style, ignore=["id", "version"]):
        bank.save(account, Paid(ACCOUNT_ID, 3, 3))
        account.balance = 3
        with pytest.raises(ReplayDivergenceError, match="balance"):
            bank.save(account)


@pytest.mark.parametrize("style", STYLES[:2])
def test_a_version_1_fingerprint_verifies_on_what_it_recorded(style, monkeypatch):
    golden = ROOT / "tests" / "golden" / "aggregates"
    fingerprint = ReplayFingerprint.load(golden / f"bank_{style.__name__}.lzfp")
    harness = ReplayHarness(Bank, projector=style)
    harness.verify(golden / "bank.db", fingerprint)
    lacks = harness.report.notes["version_1_lacks"]
    assert "each decoded event" in lacks
    assert ("what a projector gives for a whole stream" in lacks) == (style is not ordinary)
    monkeypatch.setattr(Account, "fee_from", 0)
    assert [found.label for found in harness.check(golden / "bank.db", fingerprint)] == ["balance"]
