"""Read models that modules set up, through the commands."""

import subprocess
import sys
import textwrap

import pytest

from tests.support import git, lzreplay_json

EVENTS = "".join(f'{{"name": "added", "payload": {{"sku": "{sku}"}}}}\n' for sku in "ab")
CONFIG = '[checks.stock]\nsubject = "app:Stock"\nsource = "log.jsonl"\n'
CHECK = ["app:Stock", "log.jsonl"]


def write(folder, **modules):
    (folder / "log.jsonl").write_text(EVENTS)
    for name, text in modules.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))


def plant(folder, old="1 + 0", new="1 + 1"):
    (folder / "app.py").write_text((folder / "app.py").read_text().replace(old, new))


def paths(outcome):
    return outcome[0], [one["path"] for one in outcome[1]["findings"]]


def test_an_async_engine_of_a_module(tmp_path):
    app = """
        from sqlalchemy import text
        from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

        sessions = async_sessionmaker(create_async_engine("sqlite+aiosqlite:///app.db"))

        class Stock:
            async def apply(self, event):
                async with sessions.begin() as session:
                    await session.execute(text("CREATE TABLE IF NOT EXISTS stock (sku PRIMARY KEY, units)"))
                    await session.execute(text("INSERT INTO stock VALUES (:sku, 1 + 0)"), event.payload)
    """
    write(tmp_path, app=app)
    (tmp_path / "log.jsonl").write_text("".join(EVENTS.replace('{"n', f'{{"at": {n}, "n') for n in range(9)))
    assert (
        lzreplay_json("record", *CHECK, "-o", "fp", "--values", "--stream-field", "at", cwd=tmp_path)[0] == 0
    )
    plant(tmp_path)
    assert set(paths(lzreplay_json("verify", *CHECK, "fp", cwd=tmp_path))[1]) == {"stock['a'].units"}


def test_python_ends_though_a_daemon_thread_was_closing_a_connection():
    script = """
        import threading
        from lzreplay._databases.sqlite_files import IN_USE, Watched

        connection = Watched(":memory:")
        thread = threading.Thread(target=IN_USE.acquire)
        thread.start()
        thread.join()
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(script)], timeout=60).returncode == 0


@pytest.mark.service
def test_django_with_migrations_that_note_their_time(url, tmp_path):
    setup = f"""
        import django
        from django.conf import settings
        from django.core.management import call_command

        def migrate():
            database = {{"ENGINE": "django.db.backends.postgresql", "NAME": "{url.rpartition("/")[2]}"}}
            settings.configure(DATABASES={{"default": database}}, INSTALLED_APPS=["django.contrib.sites"])
            django.setup()
            call_command("migrate", verbosity=0)
    """
    app = """
        from django.contrib.sites.models import Site

        class Stock:
            def apply(self, event):
                Site.objects.create(domain=event.payload["sku"], name=1 + 0)
    """
    write(tmp_path, app=app, prepare=setup)
    options = ["--setup", "prepare:migrate", "--scratch-db", url]
    assert lzreplay_json("record", *CHECK, "-o", "fp", "--values", *options, cwd=tmp_path)[0] == 0
    plant(tmp_path)
    found = paths(lzreplay_json("verify", *CHECK, "fp", *options, cwd=tmp_path))
    assert found == (1, ["django_site[2].name"])


def test_a_row_of_the_set_up_shows_once_it_goes_and_accept_takes_a_column(tmp_path):
    app = """
        import sqlite3, time

        db = sqlite3.connect("app.db", isolation_level=None)
        db.execute("CREATE TABLE stock (sku PRIMARY KEY, units)")
        db.execute("INSERT INTO stock VALUES ('seed', ?)", [time.time()])

        class Stock:
            def apply(self, event):
                db.execute("INSERT INTO stock VALUES (:sku, 1 + 0)", event.payload)
                db.execute("DELETE FROM stock WHERE sku = 'none'")
    """
    write(tmp_path, app=app)
    (tmp_path / "lzreplay.toml").write_text(f'{CONFIG}fingerprint = "fp"\nvalues = true\n')
    assert lzreplay_json("record", "stock", cwd=tmp_path)[0] == 0
    plant(tmp_path)
    assert lzreplay_json("accept", "stock", "stock[*].units", "--why", "Pairs", cwd=tmp_path)[0] == 0
    plant(tmp_path, "none", "seed")
    code, [path] = paths(lzreplay_json("verify", *CHECK, "fp", cwd=tmp_path))
    assert (code, "seed" in path) == (1, True)


@pytest.mark.service
def test_compare_finds_a_change_and_the_test_of_shrink_gets_the_scratch_database(url, tmp_path, monkeypatch):
    app = f"""
        import psycopg

        class Stock:
            def __init__(self):
                self.db = psycopg.connect({url!r})
                self.db.execute("CREATE TABLE stock (sku text PRIMARY KEY, units int)")

            def apply(self, event):
                self.db.execute("INSERT INTO stock VALUES (%(sku)s, 1 + 0)", event.payload)
    """
    write(tmp_path, app=app)
    (tmp_path / "lzreplay.toml").write_text(CONFIG + 'against = "HEAD"\nscratch_db = "${DB}"\n')
    monkeypatch.setenv("DB", url)
    for step in (["init"], ["add", "."], ["commit", "-m", "Stock"]):
        git(*step, cwd=tmp_path)
    plant(tmp_path)
    assert paths(lzreplay_json("compare", "stock", cwd=tmp_path)) == (1, ["stock['a'].units"])
    lzreplay_json("shrink", "stock", "-o", "small.jsonl", cwd=tmp_path)
    plant(tmp_path, "1 + 1", "1 + 0 + 0")
    command = [sys.executable, "-c", "import test_small as t; t.test_replay_gives_what_it_gave_before()"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert url not in (tmp_path / "test_small.py").read_text()
