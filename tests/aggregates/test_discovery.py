import importlib
import sys

import pytest
from lzreplay_adapters.aggregates.adapter import AggregatesAdapter

from lzreplay import ReplayHarness
from lzreplay.adapter import Found

PROJECT = """
from abc import ABC, abstractmethod
from dataclasses import dataclass
from uuid import UUID
from eventsourcing.application import Application, project_aggregate
from eventsourcing.system import ProcessApplication
from tests.aggregates import projected
from tests.aggregates.models import Meters


class Base(Application):
    def register_transcodings(self, transcoder):
        super().register_transcodings(transcoder)

class Abstract(Base, ABC):
    def ping(self): ...

class Follower(ProcessApplication):
    @abstractmethod
    def policy(self, event, processing): ...

@dataclass(frozen=True)
class Paid:
    originator_id: UUID
    originator_version: int
    amount: int

class HTTPShop(Base):
    def get(self, id, project):
        self.repository.get(id, projector_func=project)
        return self.repository.get(id, projector_func=project_aggregate)

class Outlet(HTTPShop):
    pass

class Bank(Base):
    def balance(self, id):
        return self.repository.get(id, projector_func=projected.ordinary).balance

Alias = Bank
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "found_app.py").write_text(PROJECT)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("found_app")
    del sys.modules["found_app"]


def test_only_the_projects_own_concrete_applications_are_found(project):
    assert list(AggregatesAdapter.discover([project])) == [
        Found("http_shop", "found_app:HTTPShop"),
        Found("outlet", "found_app:Outlet"),
        Found("bank", "found_app:Bank", options={"projector": ["tests.aggregates.projected:ordinary"]}),
    ]


def test_what_is_found_replays_what_is_captured_from_a_subclass(project, tmp_path):
    *_, found = AggregatesAdapter.discover([project])
    with AggregatesAdapter.capture() as capture:
        paid = project.Paid(project.projected.ACCOUNT_ID, 1, 5)
        type("Faked", (project.Bank,), {})().save(paid)
        capture.save(tmp_path, "test_it")
    assert len(ReplayHarness(found.subject, **found.options).record(tmp_path / found.name).stream_ids) == 1
