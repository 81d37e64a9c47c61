import asyncio
import json
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness, ReplaySubjectError, fold
from tests.subjects import Till, sales


def first_divergence(recorded_by, subject):
    fingerprint = ReplayHarness(recorded_by).record(sales(4))
    assert ReplayHarness(recorded_by).check(sales(4), fingerprint) == ()
    first = ReplayHarness(subject).check(sales(4), fingerprint)[0]
    return first.seq, first.label


def async_till(fee):
    class AsyncTill(Till):
        def __init__(self):
            super().__init__()
            self.loop = asyncio.get_running_loop()

        async def apply(self, event):
            await asyncio.sleep(0)
            assert asyncio.get_running_loop() is self.loop
            super().apply(event)
            self.total += fee

        async def observe(self):
            return super().observe()

    return AsyncTill


def test_async_subjects_are_awaited():
    assert first_divergence(async_till(0), async_till(1)) == (0, "total")
    assert ReplayHarness(async_till(0)).record(sales(4)) == ReplayHarness(Till).record(sales(4))


def test_async_subjects_work_inside_a_running_loop():
    async def main():
        return first_divergence(async_till(0), async_till(1))

    assert asyncio.run(main()) == (0, "total")


@dataclass(frozen=True)
class Frozen:
    total: int = 0

    def apply(self, event):
        return replace(self, total=self.total + event.payload["cents"])


class FrozenWithFee(Frozen):
    def apply(self, event):
        return replace(self, total=self.total + event.payload["cents"] + (event.seq == 2))


def test_the_state_that_apply_returns_is_followed():
    assert first_divergence(Frozen, FrozenWithFee) == (2, "total")


def test_a_state_held_in_the_class_alone_is_observed():
    def machine(closes_at):
        @dataclass(frozen=True)
        class Open:
            door: int = 1

            def apply(self, event):
                return Closed() if event.seq == closes_at else self

        @dataclass(frozen=True)
        class Closed:
            door: int = 1

            def apply(self, event):
                return self

        return Open

    assert first_divergence(machine(1), machine(2)) == (1, "__class__")


def test_slots_and_private_attributes_are_observed():
    def slotted(step):
        class Slotted:
            __slots__ = ("__count",)

            def __init__(self):
                self.__count = 0

            def apply(self, event):
                self.__count += step
                return self.__count

        return Slotted

    assert first_divergence(slotted(1), slotted(2)) == (0, "_Slotted__count")


class ReturnsState(Till):
    def apply(self, event):
        return {"total": event.payload["cents"]}


class Yields(Till):
    def apply(self, event):
        yield super().apply(event)


class ObservesList(Till):
    def observe(self):
        return [self.total]


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        (ReturnsState, "use lzreplay.fold"),
        (Yields, "generator"),
        (ObservesList, "must return a mapping"),
        (Till(), "instance, not a factory"),
        (lambda config: Till(), "missing a required argument: 'config'"),
        (dict, "no apply"),
        (fold([], lambda state, event: state.append(event.seq)), "returned None"),
    ],
)
def test_a_subject_that_cannot_be_checked_is_refused(subject, message):
    with pytest.raises(ReplaySubjectError, match=message):
        ReplayHarness(subject).record(sales(2))


class SlottedCounter:
    __slots__ = ("count",)

    def apply(self, event):
        self.count = event.seq


@pytest.mark.parametrize("make", [Till, SlottedCounter])
def test_a_factory_that_returns_one_instance_is_named(make):
    only = make()
    fingerprint = ReplayHarness(lambda: only).record(sales(2))
    with pytest.raises(ReplaySubjectError, match=r"same \w+ instance"):
        ReplayHarness(lambda: only).verify(sales(2), fingerprint)


def test_context_managers_are_left_even_after_a_raise():
    left = []

    class Broken(Till):
        def apply(self, event):
            raise OSError("jammed")

    @contextmanager
    def plain():
        yield Broken()
        left.append("plain")

    @asynccontextmanager
    async def awaited():
        yield Broken()
        left.append("awaited")

    for factory in (plain, awaited):
        with pytest.raises(ReplayDivergenceError, match="jammed"):
            ReplayHarness(factory).record(sales(2))
    assert left == ["plain", "awaited"]


def test_fold_copies_its_initial_state_and_keeps_keys_out_of_labels():
    def by_name(bonus):
        def reducer(state, event):
            state[event.name] = state.get(event.name, 0) + 1 + bonus * event.seq
            return state

        return fold({}, reducer)

    assert first_divergence(by_name(0), by_name(1)) == (1, "state")


def test_fold_takes_records_observers_and_async_reducers():
    async def add(total, event):
        return total + event.payload["cents"]

    summed = fold(0, add, observe=lambda total: {"total": total})
    assert ReplayHarness(summed).record(sales(4)) == ReplayHarness(Frozen).record(sales(4))
    assert first_divergence(fold(Frozen, Frozen.apply), fold(Frozen(), FrozenWithFee.apply)) == (2, "total")


class Discounting(Till):
    def apply(self, event):
        if event.seq == 1:
            event.payload["cents"] -= 10
        super().apply(event)


class Keeping(Till):
    def apply(self, event):
        if self.sales:
            self.sales[0]["cents"] = 0
        self.sales.append(event.payload)


def as_file(log, folder):
    rows = [{"seq": event.seq, "name": event.name, "payload": event.payload} for event in log]
    (folder / "log.json").write_text(json.dumps(rows))
    return folder / "log.json"


@pytest.mark.parametrize("streamed", [False, True])
def test_a_changed_payload_is_found(streamed, tmp_path):
    with pytest.raises(ReplayDivergenceError) as raised:
        ReplayHarness(Discounting).record(as_file(sales(3), tmp_path) if streamed else sales(3))
    first = raised.value.first
    assert (first.kind, first.seq, first.path) == ("event_mutated", 1, "payload['cents']")
    assert (first.expected, first.actual) == ("101", "91")


def test_a_log_in_memory_shows_a_later_change_and_its_digest_is_never_stale():
    log = sales(3)
    with pytest.raises(ReplayDivergenceError) as raised:
        ReplayHarness(Keeping).record(log)
    assert (raised.value.first.kind, raised.value.first.seq) == ("event_mutated", 0)
    assert log.digest != sales(3).digest


def test_a_later_change_to_a_streamed_payload_is_left_to_prove(tmp_path):
    source = as_file(sales(3), tmp_path)
    ReplayHarness(Keeping).record(source)
    with pytest.raises(ReplayDivergenceError) as raised:
        ReplayHarness(Keeping).prove(source, fresh=False)
    assert (raised.value.first.kind, raised.value.first.seq) == ("event_mutated", 0)
