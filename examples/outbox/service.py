"""Stands in for a service with an outbox: `python service.py fill`, then `python service.py deliver`."""

import sqlite3
import sys
from contextlib import closing

STEPS = {
    "fill": """
        CREATE TABLE outbox (id INTEGER PRIMARY KEY, event_type TEXT, payload TEXT);
        INSERT INTO outbox VALUES
            (1, 'invoiced', '{"customer": "c-1", "cents": 1200}'),
            (2, 'invoiced', '{"customer": "c-2", "cents": 500}'),
            (3, 'paid', '{"customer": "c-1", "cents": 1000}');
    """,
    "deliver": "DELETE FROM outbox WHERE id <= 2",
}

if __name__ == "__main__":
    with closing(sqlite3.connect("billing.db")) as database:
        database.executescript(STEPS[sys.argv[1]])
