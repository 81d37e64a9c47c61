"""Projections, which the library has from 9.4."""

from abc import abstractmethod

from eventsourcing.persistence import TrackingRecorder
from eventsourcing.popo import POPOTrackingRecorder
from eventsourcing.projection import EventSourcedProjection, Projection
from eventsourcing.sqlite import SQLiteTrackingRecorder
from eventsourcing.utils import get_topic

from tests.followers import billing


class Totals(TrackingRecorder):
    @abstractmethod
    def add(self, order, cents, tracking): ...


class TotalsInMemory(POPOTrackingRecorder, Totals):
    def __init__(self):
        super().__init__()
        self.cents = {}

    def add(self, order, cents, tracking):
        self.cents[order] = cents
        self.insert_tracking(tracking)


class TotalsInSQLite(SQLiteTrackingRecorder, Totals):
    def construct_create_table_statements(self):
        table = "CREATE TABLE IF NOT EXISTS totals (id TEXT PRIMARY KEY, cents INTEGER)"
        return [*super().construct_create_table_statements(), table]

    def add(self, order, cents, tracking):
        with self.datastore.transaction(commit=True) as cursor:
            self._insert_tracking(cursor, tracking)
            cursor.execute("INSERT INTO totals VALUES (?, ?)", (order, cents))


class Sales(Projection[Totals]):
    topics = (get_topic(billing.Order.Placed),)

    def process_event(self, domain_event, tracking):
        self.view.add(str(domain_event.originator_id), billing.owed(domain_event.cents), tracking)


class Takings(EventSourcedProjection):
    topics = Sales.topics
    policy = billing.Revenue.policy


class DatedTotals(SQLiteTrackingRecorder):
    def construct_create_table_statements(self):
        table = "CREATE TABLE totals (id TEXT PRIMARY KEY, cents INTEGER, at DEFAULT current_timestamp)"
        return [*super().construct_create_table_statements(), table]

    def add(self, order, cents, tracking):
        with self.datastore.transaction(commit=True) as cursor:
            cursor.execute("INSERT INTO totals (id) VALUES (?)", [order])
        self.latest = cents
