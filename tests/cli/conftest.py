import pytest

from tests.subjects import RECORD, Project
from tests.support import lzreplay


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def recorded(project):
    done = lzreplay(*RECORD, cwd=project.folder)
    assert done.returncode == 0, done.stderr
    return project
