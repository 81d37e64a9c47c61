"""No run under made-up conditions destroys a file that an ordinary run leaves alone."""

import gzip
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from lzreplay import ReplayDivergenceError, ReplayHarness
from tests.proof import subjects as s

CLEARS_OUT = """
    import pathlib, time

    for log in pathlib.Path("logs").glob("*.log"):
        if time.time() - log.stat().st_mtime > 30 * 86400:
            log.unlink()

    class Till:
        def apply(self, event):
            self.last = event.payload
"""


def contents(folder):
    return {str(one.relative_to(folder)): one.read_text() for one in folder.rglob("*") if one.is_file()}


@pytest.mark.parametrize("command", [["prove"], ["compare", "--against", "HEAD"]])
def test_an_import_that_clears_out_old_logs_leaves_todays(project, command):
    project.write("app.py", CLEARS_OUT)
    project.write_log({"name": "sold", "payload": 1})
    project.write(".gitignore", "logs")
    project.commit()
    project.write("logs/today.log", "new")
    project.write("logs/ancient.log", "old")
    os.utime(project.folder / "logs/ancient.log", (0, 0))
    code, report = project.run(*command, "app:Till", "log.jsonl")
    assert (code, contents(project.folder / "logs")) == (0, {"today.log": "new"})
    assert any("leaves alone (app.py:5)" in item for item in report["notes"]["skipped"])


def empty_in_place(log):
    with log.open("r+") as file:
        file.truncate(0)


def replace_with_a_new_file(log):
    log.with_suffix(".new").write_text("")
    os.replace(log.with_suffix(".new"), log)


def compress(log):
    with gzip.open(Path(tempfile.mkdtemp(dir=log.parent), "log.gz"), "wb") as file:
        file.write(log.read_bytes())
    shutil.rmtree(os.path.dirname(file.name))
    os.remove(log)


def remove_one_by_one(log):
    while names := os.listdir(log.parent):
        os.unlink(log.parent / names[0])
    log.parent.rmdir()


WAYS = {
    "rewrite": lambda log: log.write_text(""),
    "truncate": lambda log: os.truncate(log, 0),
    "descriptor": lambda log: os.close(os.open(log, os.O_WRONLY | os.O_TRUNC)),
    "in place": empty_in_place,
    "move": lambda log: shutil.move(log, log.with_suffix(".old")),
    "move the folder": lambda log: log.parent.rename(log.parent.with_name("old")),
    "replace": replace_with_a_new_file,
    "compress": compress,
    "tree": lambda log: shutil.rmtree(log.parent),
    "one by one": remove_one_by_one,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_file_is_kept_and_the_run_sees_it_gone(tmp_path, way):
    class Tidies(s.Sound):
        def add(self, payload):
            if time.time() > next_month and log.exists() and log.read_text():
                WAYS[way](log)
                assert not log.exists() or not log.read_text()

    next_month, log = time.time() + 30 * 86400, tmp_path / "logs/today.log"
    log.parent.mkdir()
    log.write_text("new")
    assert ReplayHarness(Tidies).prove(s.log(), fresh=False)
    assert contents(tmp_path) == {"logs/today.log": "new"}


def test_what_an_ordinary_run_only_moves_is_kept_and_the_clock_is_still_varied(tmp_path):
    class Archives(s.Sound):
        def add(self, payload):
            (tmp_path / "archive").mkdir(exist_ok=True)
            if (tmp_path / "log").exists():
                (tmp_path / "log").rename(tmp_path / "archive/log")
            self.value = time.time() > next_month
            if self.value:
                shutil.rmtree(tmp_path / "archive")

    next_month = time.time() + 30 * 86400
    (tmp_path / "log").write_text("new")
    with pytest.raises(ReplayDivergenceError, match="cause clock"):
        ReplayHarness(Archives).prove(s.log(), fresh=False)
    assert contents(tmp_path) == {"archive/log": "new"}


@pytest.mark.parametrize("is_dated", [False, True])
def test_a_scratch_database_that_was_left_behind_is_made_anew(tmp_path, is_dated):
    class Scratch(s.Sound):
        def add(self, payload):
            path = tmp_path / (f"{s.date.today()}.db" if is_dated else "scratch.db")
            path.unlink(missing_ok=True)
            with closing(sqlite3.connect(path)) as database:
                database.execute("CREATE TABLE rows (n)")

    for _ in range(2):
        assert ReplayHarness(Scratch).prove(s.log(), fresh=False)


def test_a_log_that_rotates_passes_and_loses_no_more_than_in_one_run(project):
    project.write(
        "app.py",
        """
        import logging.handlers

        logging.root.addHandler(logging.handlers.RotatingFileHandler("logs/app", maxBytes=5, backupCount=2))

        class Till:
            def apply(self, event):
                logging.warning("sold")
                self.last = event.payload
        """,
    )
    project.write_log({"name": "sold", "payload": 1})
    project.write("logs/app", "precious")
    code, report = project.run("prove", "app:Till", "log.jsonl")
    assert (code, report["errors"]) == (0, [])
    assert "precious" in contents(project.folder / "logs").values()


def test_logs_with_made_up_dates_do_not_push_a_real_one_out(tmp_path):
    class KeepsThree(s.Sound):
        def add(self, payload):
            (tmp_path / f"{s.date.today()}.log").touch()
            for log in sorted(tmp_path.iterdir())[:-3]:
                log.unlink()

    (tmp_path / "1990-01-01.log").write_text("real")
    assert ReplayHarness(KeepsThree).prove(s.log(), fresh=False)
    assert contents(tmp_path)["1990-01-01.log"] == "real"


def test_a_program_is_given_only_the_files_that_an_ordinary_run_gives_it(tmp_path, tmp_path_factory):
    class Shows(s.Sound):
        def add(self, payload):
            (dated := reports / f"{s.date.today()}").write_text("total")
            self.value = subprocess.check_output(["cat", tmp_path / "log", dated])

    class Removes(s.Sound):
        def add(self, payload):
            if time.time() > next_month:
                subprocess.run("rm log", shell=True, cwd=tmp_path, check=True)

    next_month = time.time() + 30 * 86400
    (tmp_path / "log").write_text("new")
    reports = tmp_path_factory.mktemp("reports")
    for _ in range(2):
        assert ReplayHarness(Shows).prove(s.log(), fresh=False)
    with pytest.raises(ReplayDivergenceError, match="lzreplay keeps"):
        ReplayHarness(Removes).prove(s.log(), fresh=False)
    assert contents(tmp_path) == {"log": "new"}
