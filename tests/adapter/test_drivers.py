import pytest

from tests.manual.pages import Page, shell
from tests.support import edit, lzreplay, lzreplay_json

METER = ("meter:Meter", "usage.jsonl")
HANDLED = """            with run.handling(event.seq, event.name, lambda: machine):
                machine.send(event.name, event.payload)
"""
APPLIED_OUTSIDE = """            machine.send(event.name, event.payload)
            with run.handling(event.seq, event.name, lambda: machine):
"""
SWALLOWING = """            with run.handling(event.seq, event.name, lambda: machine):
                try:
                    machine.send(event.name, event.payload)
                except Exception:
                    machine.failed = True
"""


@pytest.mark.parametrize("path", ["docs/guides/adapters.md", "docs/reference/adapters.md"])
def test_the_pages_print_what_they_show(install, tmp_path, path):
    install(machines="machine_driver:MachineDriver", folders="folders:Folders")
    [commands] = Page.at(path).blocks("console")
    assert Page(f"```console\n{commands}```").follow(tmp_path)


def test_a_driver_that_declares_its_handlers_has_an_idle_one_named(install, tmp_path):
    install(machines="declaring_driver:DeclaringDriver")
    with (tmp_path / "meter.py").open("a") as file:
        file.write("\n    def on_reset(self):\n        self.cents = 0\n")
    _, report = lzreplay_json("record", *METER, "-o", "f", cwd=tmp_path)
    assert report["reach"]["handlers_not_run"] == ["meter.py:12 Meter.on_reset"]


@pytest.mark.parametrize("handled", [HANDLED, APPLIED_OUTSIDE], ids=["as the guide says", "carelessly"])
def test_a_driver_with_its_own_loop_has_a_read_of_the_environment_caught(install, tmp_path, handled):
    install(machines="looping_driver:LoopingDriver")
    edit(tmp_path / "looping_driver.py", HANDLED, handled)
    code, report = lzreplay_json("prove", *METER, cwd=tmp_path)
    assert [(one["cause"], one["location"]) for one in report["findings"]] == [("environment", "meter.py:10")]
    assert code == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("        machine = None\n", "        return\n", "called neither run.follow"),
        ("in run.events:", "in list(run.events)[:1]:", "no checkpoint after the stream's last event"),
        ("in run.events:", "in list(run.events)[1:]:", "a checkpoint after 1 of 2 events"),
        ("in run.events:", "in list(run.events)[::-1]:", "at seq 1 after seq 2"),
        ("\n                run.checkpoint(", "\n            run.checkpoint(", "outside run.handling"),
    ],
)
def test_a_driver_that_forgets_a_duty_never_passes(install, tmp_path, old, new, cause):
    install(machines="looping_driver:LoopingDriver")
    edit(tmp_path / "looping_driver.py", old, new)
    code, report = lzreplay_json("record", *METER, "-o", "f", cwd=tmp_path)
    assert code == 2
    assert cause in report["errors"][0]["message"]


@pytest.mark.parametrize(
    ("body", "kind"),
    [("raise KeyError(name)", "raised"), ("self.units = data.pop('units')", "event_mutated")],
)
def test_the_engine_reports_a_fault_of_the_subject_for_the_driver(install, tmp_path, body, kind):
    install(machines="looping_driver:LoopingDriver")
    edit(tmp_path / "machines.py", 'getattr(self, f"on_{name}")(**data)', body)
    code, report = lzreplay_json("record", *METER, "-o", "f", cwd=tmp_path)
    assert (code, [(one["kind"], one["seq"]) for one in report["findings"]]) == (1, [(kind, 1)])


@pytest.mark.parametrize(
    ("driver", "sending", "flags"),
    [
        (("in run.events:", "in list(run.events):"), "self.cents += data.pop('units')", ()),
        (("", ""), "__import__('threading').Timer(0.01, self.on_used, [data['units'] * FACTOR]).start()", ()),
        (
            ("lambda: observed_attributes(machine, run.encoder))\n        for", "dict)\n        for"),
            "self.cents = data['units'] * FACTOR",
            ("--stride", 5),
        ),
    ],
    ids=["a changed payload that was read ahead", "work in a thread", "a subject that is disposed of"],
)
def test_a_loop_of_the_drivers_own_hides_no_change(install, tmp_path, driver, sending, flags):
    install(machines="looping_driver:LoopingDriver")
    edit(tmp_path / "looping_driver.py", *driver)
    with (tmp_path / "looping_driver.py").open("a") as file:
        file.write("        vars(machine).clear()\n")
    edit(tmp_path / "machines.py", 'getattr(self, f"on_{name}")(**data)', f"{sending}\nFACTOR = 2")
    recorded = lzreplay("record", *METER, "-o", "f", *flags, cwd=tmp_path)
    edit(tmp_path / "machines.py", "FACTOR = 2", "FACTOR = 3")
    assert recorded.returncode == 1 or lzreplay("verify", *METER, "f", cwd=tmp_path).returncode == 1
    assert recorded.returncode == ("pop" in sending)


def test_a_state_that_apply_returns_is_not_dropped_in_silence(install, tmp_path):
    install(machines="machine_driver:MachineDriver")
    edit(tmp_path / "machines.py", "(**data)", "(**data)\n        return __import__('copy').copy(self)")
    assert "returned another Meter" in lzreplay("record", *METER, "-o", "f", cwd=tmp_path).stderr


def test_a_tie_is_an_error_that_the_user_settles(install, tmp_path):
    install(plain="machine_driver:MachineDriver", looping="looping_driver:LoopingDriver")
    tied = lzreplay("record", *METER, "-o", "f", cwd=tmp_path)
    assert (tied.returncode, "looping and plain can each replay" in tied.stderr) == (2, True)
    assert lzreplay("record", *METER, "-o", "f", "--adapter", "looping", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("file", "old", "new", "promise"),
    [
        ("looping_driver.py", HANDLED, APPLIED_OUTSIDE, "runs within run.follow or run.handling"),
        ("looping_driver.py", HANDLED, SWALLOWING, "an exception in the subject's code fails the check"),
        (
            "folders.py",
            "    def events(",
            "    @__import__('functools').cache\n    def events(",
            "the same events",
        ),
        ("folders.py", "int(file.stem)):", "-int(file.stem)):", "whose seqs increase"),
    ],
)
def test_the_conformance_checks_catch_a_broken_promise(install, tmp_path, file, old, new, promise):
    install(machines="looping_driver:LoopingDriver", folders="folders:Folders")
    edit(tmp_path / file, old, new)
    test = "source" if file == "folders.py" else "driver"
    done = shell(f"pytest -q test_adapters.py -k {test}", tmp_path)
    assert any(line.startswith("E ") and promise in line for line in done.stdout.splitlines()), done.stdout
