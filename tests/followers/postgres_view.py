from eventsourcing.postgres import PostgresTrackingRecorder
from psycopg.sql import SQL, Identifier

from tests.followers.views import Totals


class TotalsInPostgres(PostgresTrackingRecorder, Totals):
    def __init__(self, datastore, **keywords):
        super().__init__(datastore, **keywords)
        self.table = Identifier(datastore.schema, "totals")

    def create_table(self):
        super().create_table()
        with self.datastore.transaction(commit=True) as cursor:
            cursor.execute(SQL("CREATE TABLE {} (id text PRIMARY KEY, cents int)").format(self.table))

    def add(self, order, cents, tracking):
        with self.datastore.transaction(commit=True) as cursor:
            self._insert_tracking(cursor, tracking)
            cursor.execute(SQL("INSERT INTO {} VALUES (%s, %s)").format(self.table), (order, cents))


class DatedInPostgres(TotalsInPostgres):
    def create_table(self):
        super().create_table()
        with self.datastore.transaction(commit=True) as cursor:
            cursor.execute(SQL("ALTER TABLE {} ADD at timestamptz DEFAULT now()").format(self.table))
