import pytest

from tests.subjects import RECORD, VERIFY, Project
from tests.support import lzreplay, lzreplay_json

DIE_AT_ONE_EVENT = "if event.payload['cents'] == 7: import os; os.kill(os.getpid(), 9)"


@pytest.fixture(params=["jobs", "dask"])
def spread(request):
    if request.param == "jobs":
        return "--jobs", 3
    return "--scheduler", request.getfixturevalue("dask_scheduler")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, tills=25)
    project.rows[-2]["payload"]["cents"] = 7
    project.save()
    return project


def test_fingerprints_and_reports_do_not_depend_on_the_split(recorded, spread):
    alone = (recorded.folder / "till.lzfp").read_bytes()
    assert lzreplay(*RECORD, "--force", *spread, cwd=recorded.folder).returncode == 0
    assert (recorded.folder / "till.lzfp").read_bytes() == alone
    # The workers have now run the old code, and must not remember it.
    recorded.edit("self.count += 1", "self.count += event.seq // (event.payload['cents'] != 7)")
    code, report = lzreplay_json(*VERIFY, *spread, cwd=recorded.folder)
    assert (code, len(report["findings"])) == (1, 26)
    assert report == lzreplay_json(*VERIFY, cwd=recorded.folder)[1]


def test_a_lost_worker_is_an_error_and_writes_nothing(recorded, spread):
    before = {path: path.read_bytes() for path in recorded.folder.glob("*.lzfp")}
    recorded.edit("self.count += 1", f"self.count += 1\n        {DIE_AT_ONE_EVENT}")
    for command in (VERIFY, (*RECORD, "--force")):
        code, report = lzreplay_json(*command, *spread, cwd=recorded.folder)
        assert code == 2
        assert "worker process died" in report["errors"][0]["message"]
    assert {path: path.read_bytes() for path in recorded.folder.glob("*.lzfp")} == before
    assert not list(recorded.folder.glob(".*.tmp"))


def test_a_worker_with_other_code_is_refused(recorded, spread):
    # Each import leaves the module different, as a stale deployment would be.
    rewrite = "import sys\nif sys.argv == ['-c']: open(__file__, 'a').write('#')\nclass Till:"
    recorded.edit("class Till:", rewrite)
    code, report = lzreplay_json(*VERIFY, *spread, cwd=recorded.folder)
    assert code == 2
    assert "another version of till" in report["errors"][0]["message"]


def test_a_hang_in_a_worker_is_a_finding(recorded, spread):
    recorded.edit(
        "self.count += 1", "self.count += 1; __import__('time').sleep(600 * (event.payload['cents'] == 7))"
    )
    code, report = lzreplay_json(*VERIFY, *spread, "--timeout", 1, cwd=recorded.folder)
    assert code == 1 and [one["location"] for one in report["findings"] if one["kind"] == "timeout"] == [
        "till.py:8"
    ]
