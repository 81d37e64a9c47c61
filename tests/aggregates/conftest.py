from contextlib import ExitStack

import pytest

from tests.aggregates import models
from tests.aggregates.stores import KINDS, new_store
from tests.postgres import scratch_database


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    with ExitStack() as stack:
        yield new_store(request.param, tmp_path / "store.db", stack)


@pytest.fixture
def sqlite(tmp_path):
    return new_store("sqlite", tmp_path / "store.db", None)


@pytest.fixture
def database():
    with scratch_database() as database:
        yield database


@pytest.fixture
def faults():
    yield models.FAULTS
    models.FAULTS.clear()
