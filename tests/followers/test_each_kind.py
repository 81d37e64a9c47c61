import shutil
from importlib.util import find_spec

import pytest

from lzreplay import ReplayHarness
from tests.followers.conftest import on_sqlite
from tests.support import ROOT, edit, git, lzreplay_json

BILLING, VIEWS = "tests.followers.billing", "tests.followers.views"
LEADER = {"application": f"{BILLING}:Orders"}
needs_projections = pytest.mark.skipif(not find_spec("eventsourcing.projection"), reason="came with 9.4")


def kind(subject, options, label, source="orders.db", place=(3, "Order.Placed")):
    marks = [needs_projections] if subject.startswith(VIEWS) else []
    return pytest.param(subject, options, source, label, place, marks=marks, id=f"{subject[16:]}-{label}")


COLUMNS = ("subject", "options", "source", "label", "place")
MAIN_KINDS = [
    kind(f"{BILLING}:Invoices", LEADER, "emitted.Invoice.Raised.cents"),
    kind(f"{BILLING}:Revenue", LEADER, "Account.cents"),
    kind(f"{VIEWS}:Sales", LEADER | {"view": f"{VIEWS}:TotalsInSQLite"}, "totals"),
    kind(f"{VIEWS}:Takings", LEADER, "Account.cents"),
    kind(f"{BILLING}:joined", {}, "Debts.Account.cents", "", (6, "Payment.Made")),
]
VARIANTS = [
    kind(f"{VIEWS}:Sales", LEADER | {"view": f"{VIEWS}:TotalsInMemory"}, "view.cents"),
    kind(f"{BILLING}:chain", {}, "Revenue.Account.cents"),
]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(COLUMNS, MAIN_KINDS + VARIANTS)
def test_verify_passes_unchanged_code_and_catches_a_bug_at_its_source_event(
    subject, options, source, label, place, stores, plant, monkeypatch
):
    for name, value in on_sqlite(stores).items():
        monkeypatch.setenv(name, value)
    before, harness = contents(stores), ReplayHarness(subject, **options)
    fingerprint = harness.record(stores / source)
    for _ in range(20):
        harness.verify(stores / source, fingerprint)
    plant()
    found = harness.check(stores / source, fingerprint)
    assert {(one.seq, one.event) for one in found} == {place}
    assert label in {one.label for one in found}
    assert contents(stores) == before


@pytest.fixture(scope="module")
def changed_project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    folder = root / "tests" / "followers"
    folder.mkdir(parents=True)
    (root / "tests" / "__init__.py").touch()
    for name in ("billing.py", "views.py"):
        shutil.copy(ROOT / "tests" / "followers" / name, folder)
    for command in (["init"], ["add", "."], ["commit", "-m", "Bill orders"]):
        git(*command, cwd=root)
    edit(folder / "billing.py", "return cents", "return min(cents, 200)")
    edit(folder / "billing.py", "return 30", "return 14")
    return root


@pytest.mark.parametrize(COLUMNS, MAIN_KINDS)
def test_compare_catches_a_bug_at_its_source_event(
    subject, options, source, label, place, stores, changed_project
):
    before, flags = contents(stores), [f"--{name}={value}" for name, value in options.items()]
    code, report = lzreplay_json(
        "compare",
        subject,
        stores / source,
        "--against=HEAD",
        *flags,
        cwd=changed_project,
        env=on_sqlite(stores),
    )
    assert code == 1, report
    places = {one["label"]: (one["seq"], one["event"]) for one in report["findings"]}
    assert ("Invoice.days_to_pay" in places) == subject.endswith("Invoices")
    places.pop("Invoice.days_to_pay", None)
    assert set(places.values()) == {place}
    assert label in places
    assert contents(stores) == before
