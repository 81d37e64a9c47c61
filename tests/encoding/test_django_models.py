"""Django's models and query sets encode as the user's code would read them, and reading changes nothing."""

import functools

import django
import pytest
from django.conf import settings
from django.db import connection, models, transaction
from django.test.utils import CaptureQueriesContext

from lzreplay import ReplayEncodingError, ReplayHarness, ReplayLog, canonical_bytes
from lzreplay._encoding import Encoder
from lzreplay._encoding.rules import related_rows
from lzreplay._encoding.rules.gaps import take_gaps

settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    INSTALLED_APPS=["tests.encoding"],
)
django.setup()


class Row(models.Model):
    cents = models.IntegerField(default=0)

    class Meta:
        abstract, app_label = True, "encoding"


class Tag(Row):
    pass


class Account(Row):
    parent = models.ForeignKey("self", models.CASCADE, null=True, related_name="children")
    tags = models.ManyToManyField(Tag)
    scan = models.FileField(default="scan.pdf")

    @functools.cached_property
    def first_tag(self):
        return Tag.objects.create().cents


class Savings(Account):
    class Meta:
        app_label = "encoding"


class Entry(Row):
    account = models.ForeignKey(Account, models.CASCADE, related_name="entries")


class Profile(Row):
    account = models.OneToOneField(Account, models.CASCADE)


@pytest.fixture(scope="module")
def tables():
    with connection.schema_editor() as editor:
        for model in Tag, Account, Savings, Entry, Profile:
            editor.create_model(model)


@pytest.fixture(autouse=True)
def account(tables):
    with transaction.atomic():
        made = Account.objects.create(id=1, cents=5)
        made.tags.add(Tag.objects.create())
        Savings.objects.create(id=3, parent=Account.objects.create(id=2, parent=made))
        Entry.objects.bulk_create([Entry(account=made), Entry(account=made)])
        Profile.objects.create(account=made)
        take_gaps()
        yield made
        assert not take_gaps()
        transaction.set_rollback(True)


@pytest.mark.parametrize(
    ("observed", "changed"),
    [
        (lambda: Account.objects.order_by("id"), Account),
        (lambda: Account.objects, Account),
        (lambda: Account.objects.values("cents")[:1], Account),
        (lambda: Account.objects.values_list("cents", named=True), Account),
        (lambda: Account.objects.only("id").get(id=1), Account),
        (lambda: Account.objects.get(id=1).entries, Entry),
        (lambda: Account.objects.get(id=1), Entry),
        (lambda: Account.objects.get(id=1), Tag),
        (lambda: Account.objects.get(id=1), Profile),
        (lambda: Account.objects.get(id=1), Savings),
        (lambda: Entry.objects.first(), Account),
        (lambda: Entry.objects.first(), Tag),
    ],
)
def test_a_change_in_rows_that_are_not_loaded_is_seen(observed, changed):
    cells, tracker = {"rows": observed()}, Encoder().tracker(bytes(32))
    tracker.changes(cells)
    assert not tracker.changes(cells)
    changed.objects.update(cents=9)
    assert tracker.changes(cells)


def test_what_is_loaded_does_not_count(account):
    plain = canonical_bytes(Account.objects.get(id=1))
    eager = Account.objects.select_related("profile").prefetch_related("entries", "tags", "children")
    assert account.scan.name and account.profile.account
    for same in account, eager.get(id=1), Account.objects.only("id").get(id=1):
        assert canonical_bytes(same) == plain
    entry = Entry.objects.first()
    unread = canonical_bytes(entry)
    assert entry.account.profile
    assert canonical_bytes(entry) == unread
    assert canonical_bytes(Entry.objects.all()) == canonical_bytes(list(Entry.objects.all()))


def test_a_change_that_is_not_saved_is_seen():
    entry = Entry.objects.first()
    before = canonical_bytes(entry)
    entry.account.cents = 9
    assert canonical_bytes(entry) != before
    assert canonical_bytes(Tag(id=7)) != canonical_bytes(Tag.objects.create(id=7))


def test_a_sibling_and_a_grandparent_count_whether_or_not_they_are_loaded():
    before = canonical_bytes(Entry.objects.first())
    entry = Entry.objects.prefetch_related("account__entries").first()
    assert canonical_bytes(entry) == before
    entry.account.entries.all()[1].cents = 9
    assert canonical_bytes(entry) != before
    before = canonical_bytes(leaf := Savings.objects.get())
    assert leaf.parent.parent and leaf.account_ptr and canonical_bytes(leaf) == before
    leaf.parent.parent.cents = 9
    assert canonical_bytes(leaf) != before


def test_a_change_under_a_second_copy_of_a_row_is_seen():
    entries = list(Entry.objects.all())
    before = canonical_bytes(entries)
    assert entries[1].account.profile and canonical_bytes(entries) == before
    entries[1].account.profile.cents = 9
    assert canonical_bytes(entries) != before
    take_gaps()


def test_what_lies_past_too_many_rows_is_named(monkeypatch):
    monkeypatch.setattr(related_rows, "MOST_ROWS", 2)
    canonical_bytes(Entry.objects.first())
    assert f"Account.entries {related_rows.TOO_FAR}" in take_gaps()


def test_rows_that_lead_back_are_no_cycle():
    Account.objects.filter(id=1).update(parent=3)
    listed = models.Prefetch("entries", to_attr="listed")
    account = Account.objects.prefetch_related(listed).get(id=1)
    before = canonical_bytes(account)
    account.listed[0].cents = 9
    assert canonical_bytes(account) != before


def test_reading_loads_nothing_and_writes_nothing():
    account, rows = Account.objects.only("id").get(id=1), Entry.objects.all()
    account.rows = rows
    assert account.first_tag == 0
    with CaptureQueriesContext(connection) as queries:
        canonical_bytes(account)
    assert queries.captured_queries and Tag.objects.count() == 2
    assert "cents" in account.get_deferred_fields() and not Account.profile.is_cached(account)
    Entry.objects.all().delete()
    assert not rows


def test_raw_sql_is_not_run():
    rows = Tag.objects.raw("DELETE FROM encoding_tag RETURNING id")
    with pytest.raises(ReplayEncodingError, match=r"Observe list\("):
        canonical_bytes(rows)
    assert Tag.objects.exists()


def test_a_relation_that_cannot_be_read_is_named(account):
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE encoding_entry")
    canonical_bytes(account)
    assert take_gaps() == {"Account.entries", "Savings.entries"}


def test_a_replay_finds_a_change_in_a_query_set():
    def projection(rate):
        class Totals:
            def __init__(self):
                Entry.objects.all().delete()

            def apply(self, event):
                Entry.objects.create(id=event.seq, account_id=1, cents=event.payload * rate)

            def observe(self):
                return {"entries": Entry.objects.order_by("id")}

        return Totals

    log = ReplayLog.from_records([("paid", 5), ("paid", 7)])
    fingerprint = ReplayHarness(projection(1), values=True).record(log)
    assert ReplayHarness(projection(1)).check(log, fingerprint) == ()
    first = ReplayHarness(projection(100)).check(log, fingerprint)[0]
    assert (first.seq, first.path, first.actual) == (0, "entries[0].cents", "500")


def test_unsaved_rows_count_by_the_ancestor_that_they_refer_to():
    accounts, seen = [Account(), Account(), Account()], set()
    accounts[0].parent, accounts[1].parent = accounts[1:]
    for target in *accounts, None:
        accounts[2].parent = target
        seen.add(canonical_bytes(accounts[0]))
    assert len(seen) == 4
