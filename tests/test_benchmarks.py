from importlib.util import find_spec

from tests.support import ROOT, python

FOLDER = ROOT / "benchmarks"


def test_every_benchmark_finds_what_it_imports():
    names = {path.stem for path in FOLDER.glob("*.py")}
    if not find_spec("lazily"):
        names.remove("speed")
    done = python("-c", f"import {', '.join(sorted(names))}", cwd=FOLDER)
    assert done.returncode == 0, done.stderr
