import pytest
from lzreplay_adapters.aggregates import check_saves
from lzreplay_adapters.aggregates.corpus import ApplicationEngine

from lzreplay import ReplayHarness, ReplayUsageError
from tests.aggregates.models import Totals
from tests.support import lzreplay

DCBApplication = pytest.importorskip("eventsourcing.dcb.application").DCBApplication


class Enrolment(DCBApplication):
    pass


def enrolment() -> Enrolment:
    return Enrolment()


@pytest.mark.parametrize(
    "use",
    [
        lambda: ReplayHarness(Enrolment).record("env:"),
        lambda: ReplayHarness(enrolment).record("school.db"),
        lambda: ReplayHarness(Totals, application=Enrolment).record("school.db"),
        lambda: ReplayHarness(Totals).record(Enrolment()),
        lambda: check_saves(Enrolment),
        lambda: ApplicationEngine(Enrolment, version="1", reasons={}),
    ],
)
def test_a_dcb_application_is_refused_in_each_role(use):
    with pytest.raises(ReplayUsageError, match=r"Enrolment: DCB applications .* are not supported"):
        use()


def test_init_says_why_it_adds_no_check(tmp_path):
    (tmp_path / "app.py").write_text(
        "from eventsourcing.application import Application\n"
        "from eventsourcing.dcb.application import DCBApplication\n"
        "class Shop(Application): pass\n"
        "class Enrolment(DCBApplication): pass\n"
    )
    assert "app:Enrolment: DCB applications" in lzreplay("init", cwd=tmp_path).stdout
    config = (tmp_path / "lzreplay.toml").read_text()
    assert "app:Shop" in config
    assert "Enrolment" not in config
