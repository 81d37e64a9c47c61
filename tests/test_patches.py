"""Every patch is undone, and a check leaves its process as it was."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from lzreplay._base.patches import after_import, listen_for, set_for_now
from tests.proof.conftest import Project

TILL = """
    import os, random, time

    class Till:
        def apply(self, event):
            time.time(), random.random(), os.getenv("TILL_UNUSED"), os.listdir()
            self.last = event.payload
"""
# It runs in an interpreter of its own, so that no earlier test can have made the change already.
CHECKS = """
    import contextlib, importlib, os, sys, time, types

    for name in sorted(sys.stdlib_module_names - {"antigravity", "this"}):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    # The last patches `typing` as it is imported, which is not our doing.
    import concurrent.futures.thread, importlib.machinery, typing_extensions

    def attributes():
        modules = {n: m for n, m in sys.modules.items() if n.partition(".")[0] in sys.stdlib_module_names}
        owners = modules | {
            f"{name}.{attribute}": value
            for name, module in modules.items()
            for attribute, value in vars(module).items()
            if isinstance(value, type)
        }
        return {name: dict(vars(owner)) for name, owner in owners.items()}

    def settings():
        hooks = sys.gettrace(), sys.getprofile(), [*sys.meta_path], [*sys.path_hooks], type(os.environ)
        # These are changed in place, and not in their modules.
        insides = time.monotonic.__self__, os.urandom.__self__, sys.modules["random"].choice.__func__
        return [*sys.path], dict(os.environ), os.getcwd(), hooks, insides

    def differences():
        now, missing = attributes(), object()
        return [
            f"{owner}.{name}"
            for owner, names in before.items()
            # This class keeps the list of objects that have a finalizer.
            if owner != "weakref.finalize"
            for name in names.keys() | now[owner].keys()
            if (value := now[owner].get(name, missing)) is not names.get(name, missing)
            # A package gains its submodules, and the standard library fills in what it has worked out.
            and not isinstance(value, types.ModuleType)
            and names.get(name, missing) not in (None, value)
        ]

    before, at_first = attributes(), settings()
    from lzreplay import ReplayHarness

    harness = ReplayHarness("till:Till")
    for name, check in {
        "record": lambda: harness.record("log.jsonl"),
        "verify": lambda: harness.verify("log.jsonl", harness.record("log.jsonl")),
        "prove": lambda: harness.prove("log.jsonl"),
        "prove here": lambda: harness.prove("log.jsonl", fresh=False),
        "compare": lambda: harness.compare("log.jsonl", against="HEAD"),
        "a planted patch": lambda: setattr(sys.modules["netrc"].netrc, "authenticators", print),
    }.items():
        check()
        moved = [now for now, then in zip(settings(), at_first) if now != then]
        print(name, *differences(), *moved, sep="; ")
"""


def test_a_check_leaves_every_standard_module_and_class_as_it_was(tmp_path):
    project = Project(tmp_path)
    project.write("till.py", TILL)
    project.write("checks.py", CHECKS)
    project.write_log({"name": "sale", "payload": 1})
    project.commit()
    done = subprocess.run([sys.executable, "-P", "checks.py"], cwd=tmp_path, capture_output=True, text=True)
    expected = [
        "record",
        "verify",
        "prove",
        "prove here",
        "compare",
        "a planted patch; netrc.netrc.authenticators",
    ]
    assert done.stdout.splitlines() == expected, done.stderr


def test_a_class_gets_back_exactly_what_it_defined():
    class Base:
        make = classmethod(print)

    class Derived(Base):
        pass

    before = dict(vars(Base)), dict(vars(Derived))
    with ExitStack() as patches:
        set_for_now(patches, Derived, "make", 1)
        set_for_now(patches, Base, "make", 2)
        assert (Derived.make, Base.make) == (1, 2)
    assert (vars(Base), vars(Derived)) == before


def test_a_listener_can_refuse_a_call_until_it_is_taken_away(tmp_path):
    def refuse(event, arguments, frame):
        raise PermissionError(frame.f_code.co_name)

    with ExitStack() as patches:
        listen_for(patches, ["os.mkdir"], refuse)
        with pytest.raises(PermissionError, match="test_a_listener"):
            os.mkdir(tmp_path / "made")
    os.mkdir(tmp_path / "made")


def test_a_module_is_patched_once_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "late_library.py").write_text("RATE = 2")
    monkeypatch.syspath_prepend(tmp_path)
    with ExitStack() as patches:
        patches.callback(sys.modules.pop, "late_library")
        after_import(patches, "late_library", lambda module: set_for_now(patches, module, "RATE", 3))
        import late_library

        assert late_library.RATE == 3
    assert late_library.RATE == 2
