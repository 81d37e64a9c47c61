from contextlib import nullcontext, suppress
from typing import ClassVar
from zoneinfo import ZoneInfo

import pytest
from eventsourcing.application import Application
from eventsourcing.dispatch import singledispatchmethod
from eventsourcing.domain import Aggregate, event
from eventsourcing.system import ProcessApplication, SingleThreadedRunner, System
from lzreplay_adapters.aggregates import check_saves

from lzreplay import ReplayDivergenceError, ReplaySubjectError, ReplayUsageError
from tests.aggregates import house, models
from tests.aggregates.models import Meter, Meters, fill_meters, id_of
from tests.support import ROOT


def tampered():
    meter = Meter("gas")
    meter.read(1)
    meter.readings[0] = 9
    return meter


def test_state_changed_outside_an_event_is_raised_with_both_values():
    app, original = Meters(), Application._record
    with pytest.raises(ReplayDivergenceError) as raised, check_saves(app):
        app.save(tampered())
    found = raised.value.first
    assert (found.kind, found.stream, found.seq, found.event) == ("live", str(id_of("gas")), 2, "Meter.Read")
    assert (found.path, found.expected, found.actual) == ("readings[0]", "9", "1")
    assert Application._record is original


def basket_class(place):
    """Its `items` are one object for all baskets, unless `place` is "own"."""
    default = {"list": [], "set": set(), "own": []}[place.split()[-1]]

    class Basket(Aggregate):
        __qualname__ = place  # The library keeps one class for each topic.
        rates = {"tea": 2}  # noqa: RUF012
        calls: ClassVar[list] = []
        if "class" in place:
            items = default

        def __init__(self):
            self.prices = self.rates
            if "class" not in place:
                self.items = [] if place == "own" else default

        @event("Added")
        def add(self, item):
            self.calls.append(item)
            (self.items.add if "set" in place else self.items.append)(item)

    return Basket


@pytest.mark.parametrize("place", ["own", "global list", "global set", "class list", "class set"])
def test_state_that_the_live_aggregate_shares_with_its_rebuild_is_raised(place):
    app, basket = Application(), basket_class(place)()
    failing = nullcontext() if place == "own" else pytest.raises(ReplayDivergenceError, match="items")
    with failing, check_saves(app):
        for item in ("tea", "cup"):
            basket.add(item)
            app.save(basket)


def test_values_of_an_encrypted_application_are_withheld_off_a_terminal():
    app = Meters(models.KEY)
    with pytest.raises(ReplayDivergenceError) as raised, check_saves(app):
        app.save(tampered())
    assert (raised.value.first.path, raised.value.first.expected) == ("readings[0]", "<int>")


def test_a_save_with_no_new_events_is_checked_too():
    app = fill_meters(Meters())
    meter = app.repository.get(id_of("gas"))
    meter.owner = "me"
    with check_saves(app), pytest.raises(ReplayDivergenceError, match="owner"):
        app.save(meter)


def test_sound_saves_pass_in_any_time_zone(monkeypatch):
    local = models.NOON.astimezone(ZoneInfo("Europe/Paris"))
    monkeypatch.setattr(Meter.Event, "create_timestamp", staticmethod(lambda: local))
    with check_saves(Meters) as check:
        fill_meters(Meters(models.KEY))
    assert check.checked == 2


def test_an_aggregate_that_an_event_discards_passes():
    meter = Meter("gas")
    meter.trigger_event(Meter.Removed)
    with check_saves(Meters) as check:
        Meters().save(meter)
    assert check.checked == 1


def test_ignored_attributes_and_other_applications_are_left_alone():
    app = Meters()
    with check_saves(app, ignore="read*") as check:
        app.save(tampered())
        Meters().save(tampered())
    assert check.checked == 1


def test_an_error_that_the_application_swallows_is_raised_at_the_end():
    def handle_request(app):
        with suppress(Exception):
            app.save(tampered())

    with pytest.raises(ReplayDivergenceError), check_saves(Meters):
        handle_request(Meters())


def test_a_function_cannot_pass_for_a_test_by_its_name():
    def test_connection(app):
        with suppress(Exception):
            app.save(tampered())

    with pytest.raises(ReplayDivergenceError), check_saves(Meters):
        test_connection(Meters())


@pytest.fixture
def checking():
    with check_saves(Meters):
        yield


def test_a_test_may_expect_the_error_of_a_fixtures_block(checking):
    with pytest.raises(ReplayDivergenceError):
        Meters().save(tampered())


def test_a_block_that_saves_nothing_does_not_pass():
    with pytest.raises(ReplaySubjectError, match="nothing was checked"), check_saves(Meters()):
        fill_meters(Meters())


def test_events_that_do_not_rebuild_are_raised():
    app, meter = Meters(), Meter("gas")
    meter.collect_events()
    meter.read(1)
    with check_saves(app), pytest.raises(ReplayDivergenceError, match=r"raised on Meter\.Read"):
        app.save(meter)


def test_an_immutable_aggregate_needs_its_projector():
    def save(turns):
        house.House().save(house.Door(id_of("door"), 1, turns), house.Turned(id_of("door"), 1, 1))

    with pytest.raises(ReplayUsageError, match="projector="), check_saves(house.House):
        save(1)
    with check_saves(house.House, projector=house.project_door):
        save(1)
        with pytest.raises(ReplayDivergenceError, match="turns"):
            save(2)


class Billing(ProcessApplication):
    @singledispatchmethod
    def policy(self, domain_event, processing_event):
        processing_event.collect_events(tampered())


def test_what_a_process_application_records_is_checked():
    runner = SingleThreadedRunner(System([[Meters, Billing]]))
    runner.start()
    with check_saves(Billing), pytest.raises(ReplayDivergenceError, match="readings"):
        runner.get(Meters).save(Meter("water"))
    runner.stop()


SUITE = """
import pytest
from tests.aggregates.house import *
from tests.aggregates.models import *

def tamper():
    meter = Meter("gas")
    meter.total = 9
    Meters().save(meter)

@pytest.fixture
def tampering():
    tamper()

def test_sound(): fill_meters(Meters())
def test_immutable(): House().save(Door(id_of("d"), 1, 1), Turned(id_of("d"), 1, 1))
def test_in_the_body(): tamper()
def test_in_a_fixture(tampering): pass
def test_idle(): pass

@pytest.mark.lzreplay_unchecked_saves
def test_left_alone(): tamper()
"""
OPTIONS = ["--lzreplay-check-saves", "--lzreplay-projector=tests.aggregates.house:project_door"]


@pytest.fixture
def run_suite(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    pytester.makepyfile(SUITE)
    return pytester.runpytest_subprocess


def test_the_pytest_option_checks_a_whole_suite(run_suite):
    run_suite().assert_outcomes(passed=6)
    result = run_suite(*OPTIONS)
    result.assert_outcomes(passed=4, failed=1, errors=1)
    result.stdout.fnmatch_lines(
        ["*total differs*expected 9; actual 0*", "*5 saved aggregates*unchecked: 1 test"]
    )


def test_the_pytest_option_counts_across_processes(run_suite):
    result = run_suite(*OPTIONS, "--lzreplay-ignore-attribute=total", "-n1")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*5 saved aggregates*Ignored: total*"])


def test_the_pytest_option_fails_a_run_that_saved_nothing(run_suite):
    result = run_suite(*OPTIONS, "-k", "idle")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*checked nothing*"])


def test_a_selector_leaves_out_one_place_of_one_type():
    def save(ignore, *positions):
        meter = Meter("gas")
        meter.read(1), meter.read(2)
        for position in positions:
            meter.readings[position] = 9
        with check_saves(Meters, ignore=ignore):
            Meters().save(meter)

    save("Meter:readings[0]", 0)
    with pytest.raises(ReplayDivergenceError, match=r"readings\[1\]"):
        save("Meter:readings[0]", 0, 1)
    with pytest.raises(ReplayDivergenceError, match=r"readings\[0\]"):
        save("Dial:readings", 0)
