from __future__ import annotations

import enum
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING

import pydantic
import pytest
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from eventsourcing.persistence import ApplicationRecorder, InfrastructureFactory
from eventsourcing.sqlite import Factory as SQLiteFactory
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

from lzreplay.errors import ReplaySubjectError, ReplayUsageError
from lzreplay.oracle import IdSource, ReplayCaptureError, Submission, add_fixture, run_corpus
from lzreplay.oracle.application import ApplicationEngine
from tests.postgres import scratch_database

if TYPE_CHECKING:
    from pathlib import Path
    from uuid import UUID


class Refused(Exception):
    pass


class Overdrawn(Refused):
    pass


class Account(Aggregate):
    def __init__(self):
        self.balance = Decimal(0)

    @event("Moved")
    def move(self, amount: Decimal):
        if self.balance + amount < 0:
            raise Overdrawn
        self.balance += amount


class Bank(Application):
    snapshotting_intervals = {Account: 2}  # noqa: RUF012

    def open(self, age: int = 30) -> UUID:
        if age < 18:
            raise Refused("too_young")
        account = Account()
        self.save(account)
        return account.id

    def move(self, account_id: UUID, amount: Decimal):
        account = self.repository.get(account_id)
        account.move(amount)
        self.save(account)

    async def audit(self):
        raise Refused("never")

    def _purge(self):
        pass


def engine(application=Bank, **options):
    reasons = {Refused: str, Overdrawn: "overdrawn", RuntimeError: "other", TypeError: "other"}
    return ApplicationEngine(application, version="1", reasons=reasons, **options)


def move(account, amount):
    return Submission("move", {"account_id": {"$result": account}, "amount": amount})


DAY = [
    Submission("open"),
    move(0, "10.50"),
    move(0, -11),
    Submission("open", {"age": 9}),
    move(3, 1),
    move(0, -0.5),
]
REASONS = [None, None, "overdrawn", "too_young", "result_missing", None]


def reasons(tmp_path, engine, submissions=DAY):
    return [each.reason for each in add_fixture(engine, tmp_path / "corpus", "day", submissions).decisions]


def test_commands_are_submissions_and_exceptions_are_reasons(tmp_path):
    class Generous(Bank):
        def open(self, age: int = 30):
            return super().open(age + 10)

    assert reasons(tmp_path, engine()) == REASONS
    assert run_corpus(engine(), tmp_path)
    (result,) = run_corpus(engine(Generous), tmp_path).results
    assert str(result.verdict) == "submission 3, `open`: was rejected (`too_young`), now accepted"


def test_conclusions_read_aggregates_in_order_of_creation(tmp_path):
    concluding = engine(
        status=lambda run: "ended",
        achievements=lambda run: (f"result_{index}" for index, result in run.results.items() if result),
        terminal=lambda run: ["funded" if each.balance else "empty" for each in run.aggregates(Account)],
    )
    outcome = add_fixture(concluding, tmp_path, "day", [*DAY, Submission("open")])
    assert outcome.final_status == "ended"
    assert outcome.achievements == ("result_0", "result_6")
    assert outcome.terminal == ["funded", "empty"]


class Tier(enum.Enum):
    GOLD = "gold"


@dataclass
class Money:
    amount: Decimal

    def __post_init__(self):
        if self.amount < 0:
            raise Refused("negative")


class Address(pydantic.BaseModel):
    since: date


class Code:
    def __init__(self, text):
        self.text = text


def describe(
    app, tier: Tier, fees: list[Money], home: Address | None, code: Code, note, file: Path, ids: list[UUID]
):
    return tier, fees, home, code.text, note, file, ids


def test_params_become_the_types_that_the_command_declares(tmp_path):
    params = {"tier": "gold", "fees": [{"amount": "1.10"}], "home": {"since": "2020-01-02"}, "code": "x"}
    params |= {"note": [1], "file": "a.txt", "ids": [{"$result": 0}]}
    described = engine(commands={"describe": describe})
    run = described.start({}, "", IdSource())
    run.submit("open", {})
    run.submit("describe", params)
    fees, home = [Money(Decimal("1.10"))], Address(since=date(2020, 1, 2))
    assert run.results[1] == (Tier.GOLD, fees, home, "x", [1], "a.txt", [run.results[0]])
    refused = Submission("describe", params | {"fees": [{"amount": "-1"}]})
    assert reasons(tmp_path, described, [Submission("open"), refused]) == [None, "negative"]


@pytest.mark.parametrize(
    ("submission", "words"),
    [
        (Submission("opne"), "Bank has no command `opne`"),
        (Submission("close"), "no command"),
        (Submission("_purge"), "no command"),
        (Submission("repository"), "no command"),
        (Submission("open", {"years": 3}), "unexpected keyword argument 'years'"),
        (Submission("open", {"age": "old"}), "parameter `age`: Expected `int`"),
        (move(0, 1), "index of an earlier submission"),
        (Submission("move", {"account_id": "0" * 32, "amount": 1}), "AggregateNotFound"),
    ],
)
def test_a_submission_that_does_not_fit_is_never_a_rejection(tmp_path, submission, words):
    with pytest.raises(ReplayCaptureError, match=words):
        reasons(tmp_path, engine(), [submission])


def test_what_would_hide_failures_is_refused(tmp_path):
    with pytest.raises(ReplaySubjectError, match="returned a coroutine"):
        reasons(tmp_path, engine(), [Submission("audit")])
    with pytest.raises(ReplaySubjectError, match="cannot find a Money"):
        reasons(tmp_path, engine(terminal=lambda run: run.aggregates(Money)))
    with pytest.raises(ReplayUsageError, match="a crash would pass as a rejection"):
        ApplicationEngine(Bank, version="1", reasons={Exception: "failed"})


@pytest.mark.parametrize("prefix", ["", "BANK_"])
@pytest.mark.parametrize("key", ["PERSISTENCE_MODULE", "INFRASTRUCTURE_FACTORY"])
def test_the_environment_cannot_choose_the_store(tmp_path, monkeypatch, prefix, key):
    store = tmp_path / "real.db"
    monkeypatch.setenv(prefix + key, "eventsourcing.sqlite")
    monkeypatch.setenv(prefix + "SQLITE_DBNAME", str(store))
    assert reasons(tmp_path, engine()) == REASONS
    with pytest.raises(ReplaySubjectError, match="Bank is not an engine"):
        run_corpus(Bank, tmp_path)
    assert not store.exists()
    # The same settings work as ever outside the corpus.
    with closing(Bank()) as bank:
        bank.open()
    with closing(sqlite3.connect(store)) as connection:
        assert connection.execute("SELECT count(*) FROM stored_events").fetchone() == (1,)


def test_the_application_cannot_choose_the_store(tmp_path):
    settings = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(tmp_path / "real.db")}

    class Stubborn(Bank):
        def __init__(self, branch):
            super().__init__(settings)

        def construct_factory(self, env):
            return SQLiteFactory(env)

        def open(self, age: int = 30):
            Bank(settings).open()
            return super().open(age)

    assert reasons(tmp_path, engine(Stubborn, build=lambda config, ids: Stubborn("north"))) == REASONS
    assert [path.name for path in tmp_path.iterdir()] == ["corpus"]
    assert isinstance(InfrastructureFactory.construct(settings), SQLiteFactory)


def test_a_hard_wired_store_is_refused_before_it_is_opened(tmp_path):
    class Wired(Bank):
        def construct_recorder(self):
            recorder = SQLiteApplicationRecorder(SQLiteDatastore(str(tmp_path / "real.db")))
            recorder.create_table()
            return recorder

    with pytest.raises(ReplaySubjectError, match="tried to open a database"):
        reasons(tmp_path, engine(Wired))
    assert not list(tmp_path.iterdir())


def test_another_librarys_recorder_is_refused_before_any_command(tmp_path):
    members = dict.fromkeys(ApplicationRecorder.__abstractmethods__, lambda _: None)

    class Foreign(Bank):
        def construct_recorder(self):
            return type("CloudRecorder", (ApplicationRecorder,), members)()

    with pytest.raises(ReplaySubjectError, match="builds its own CloudRecorder"):
        reasons(tmp_path, engine(Foreign))


def require_untouched(tmp_path, settings):
    """A command reaches for an application that is already connected, as a module's global would be."""

    def open_regardless(app):
        try:
            live.open()
        except Exception as error:
            raise Refused("unavailable") from error

    with closing(Bank(settings)) as live:
        events_before = live.recorder.max_notification_id()
        assert reasons(tmp_path, engine(build=lambda config, ids: Bank(settings))) == REASONS
        with pytest.raises(ReplaySubjectError, match="tried to open a database"):
            reasons(tmp_path, engine(commands={"open": open_regardless}))
        assert live.recorder.max_notification_id() == events_before


def test_an_open_sqlite_store_is_out_of_reach(tmp_path):
    store = str(tmp_path / "real.db")
    require_untouched(tmp_path, {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": store})


@pytest.mark.service
def test_an_open_postgres_store_is_out_of_reach(tmp_path):
    with scratch_database() as database:
        require_untouched(tmp_path, database.eventsourcing_env)


def test_a_command_that_returns_false_is_an_error_and_an_empty_answer_is_not():
    answers = {"shut": False, "balance": Decimal(0), "accounts": [], "yes": True}
    run = engine(commands={"ask": lambda app, about: answers[about]}).start({}, "", IdSource())
    for about in ("balance", "accounts", "yes"):
        run.submit("ask", {"about": about})
    assert list(run.results.values()) == [0, [], True]
    with pytest.raises(ReplaySubjectError, match=r"ask\(\) returned False, which would count as accepted"):
        run.submit("ask", {"about": "shut"})
