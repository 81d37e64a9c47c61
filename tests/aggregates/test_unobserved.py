"""What a replay leaves out is named in the report."""

from contextlib import closing
from typing import ClassVar

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate

from lzreplay import ReplayHarness


class Ticket(Aggregate):
    LIMIT = 3
    cache: ClassVar[dict] = {}
    status, title = "open", ""

    def __init__(self, title):
        self.title = title

    @property
    def is_open(self):
        return self.status == "open"


class Desk(Application):
    is_snapshotting_enabled = True

    def __init__(self, mailer, env=None):
        super().__init__(env)

    def take_snapshot(self, *arguments, **options):
        super().take_snapshot(*arguments, **options)


def test_properties_class_defaults_and_code_that_is_not_run_are_named(sqlite):
    with closing(Desk(None, sqlite.env)) as desk:
        desk.save(Ticket("Printer"))
    harness = ReplayHarness(Desk)
    harness.verify(sqlite.source, harness.record(sqlite.source))
    assert {topic: sorted(items) for topic, items in harness.report.notes.items()} == {
        "unobserved": ["Ticket.is_open", "Ticket.status"],
        "application_code_not_run": ["Desk.__init__", "Desk.take_snapshot"],
    }
