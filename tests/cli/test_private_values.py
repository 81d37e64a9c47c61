import json
import os
import subprocess
import sys

import pytest
from eventsourcing.cipher import AESCipher

from lzreplay import ReplayDivergenceError, ReplayEncodingError, ReplayHarness, ReplayLog, fold
from tests.subjects import VERIFY
from tests.support import edit, git, lzreplay, lzreplay_json, python

APP = """\
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate

class Customer(Aggregate):
    def __init__(self, iban):
        self.accounts = {iban: {"number": iban}}

class Bank(Application):
    pass
"""
CHECK = ("verify", "bank:Bank", "bank.db", "bank.lzfp")


@pytest.fixture
def bank(tmp_path, monkeypatch):
    monkeypatch.setenv("CIPHER_TOPIC", "eventsourcing.cipher:AESCipher")
    monkeypatch.setenv("CIPHER_KEY", AESCipher.create_key(32))
    (tmp_path / "bank.py").write_text(APP)
    store = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "bank.db"}
    python("-c", f"from bank import *; Bank({store}).save(Customer('de00 1234-5678'))", cwd=tmp_path)
    assert lzreplay("record", *CHECK[1:3], "-o", CHECK[3], "--values", cwd=tmp_path).returncode == 0
    for command in (("init", "-q"), ("add", "bank.py"), ("commit", "-qm", "Start")):
        git(*command, cwd=tmp_path)
    return tmp_path


@pytest.mark.parametrize("command", [CHECK, ("compare", *CHECK[1:3], "--against", "HEAD")])
def test_an_encrypted_source_gives_path_and_type_unless_values_are_asked_for(bank, command):
    edit(bank / "bank.py", '"number": iban', '"number": iban.upper()')
    code, report = lzreplay_json(*command, "--html", "page.html", cwd=bank)
    finding = report["findings"][0]
    assert (code, finding["path"]) == (1, "accounts[*]['number']")
    assert (finding["expected"], finding["actual"]) == ("<str>", "<another str>")
    printed = lzreplay(*command, cwd=bank).stdout
    assert "--show-values" in printed
    assert "1234-5678" not in printed + json.dumps(report) + (bank / "page.html").read_text()
    assert "DE00 1234-5678" in lzreplay(*command, "--show-values", cwd=bank).stdout


def test_an_exception_gives_its_type_and_not_its_message(bank):
    edit(bank / "bank.py", '"number": iban', '"number": int(iban)')
    for command in (CHECK, ("record", *CHECK[1:3], "-o", "new.lzfp"), ("prove", *CHECK[1:3])):
        done = lzreplay(*command, cwd=bank)
        assert (done.returncode, "<ValueError>" in done.stdout) == (1, True)
        assert "1234-5678" not in done.stdout + done.stderr


def test_show_withholds_kept_values_too(bank):
    (log,) = lzreplay_json("show", "bank.lzfp", cwd=bank)[1]["logs"]
    show = ("show", "bank.lzfp", "--stream", log["stream"])
    assert "1234-5678" not in lzreplay(*show, cwd=bank).stdout
    assert "1234-5678" in lzreplay(*show, "--show-values", cwd=bank).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_is_shown_the_values_and_its_page_is_not(bank):
    edit(bank / "bank.py", '"number": iban', '"number": iban.upper()')
    screen, terminal = os.openpty()
    subprocess.run(
        [sys.executable, "-Bm", "lzreplay", *CHECK, "--html", "page.html"], cwd=bank, stdout=terminal
    )
    shown = os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"DE00 1234-5678" in shown
    assert "1234-5678" not in (bank / "page.html").read_text()


def test_redact_does_the_same_for_any_source_and_for_the_commands_offered(recorded):
    recorded.edit('event.payload["cents"]', 'event.payload["cents"] + 7654000')
    done = lzreplay(*VERIFY, "--redact", cwd=recorded.folder)
    assert (done.returncode, "<int>" in done.stdout, "7654" in done.stdout) == (1, True, False)
    assert all(
        line.endswith("--redact") for line in done.stdout.splitlines() if line.startswith("  lzreplay")
    )


@pytest.mark.parametrize(
    "key", ["ann@example.org", "ann" + "smith", 4111_1111, ("ann", 1), "ann']['x", "ann" * 50]
)
def test_the_harness_withholds_keys_that_are_data(key):
    log = ReplayLog.from_records([("opened", key)])
    fingerprint = ReplayHarness(fold(None, lambda _, event: [{event.payload: [1]}]), values=True).record(log)
    with pytest.raises(ReplayDivergenceError) as raised:
        ReplayHarness(fold(None, lambda _, event: [{event.payload: [2]}]), redact=True).verify(
            log, fingerprint
        )
    assert raised.value.first.path == "state[0][*][0]"
    with pytest.raises(ReplayEncodingError, match=r"cannot encode state\[\*\] "):
        ReplayHarness(fold(None, lambda _, event: {event.payload: object()}), redact=True).record(log)
