import json
import re
import subprocess
import sys

import pytest

from lzreplay import Check, Record, ReplayHarness, ReplayUsageError, Verify, run
from lzreplay._check.check import SETTINGS
from lzreplay._check.registry import options_by_adapter
from tests.manual.pages import PAGES, Page
from tests.subjects import Till, sales
from tests.support import ROOT


def test_deterministic_points_to_prove():
    with pytest.raises(ReplayUsageError, match=r"no deterministic=.*prove\(log\)"):
        ReplayHarness(Till, deterministic=True)


def test_a_mistyped_keyword_is_refused_with_the_right_one():
    with pytest.raises(ReplayUsageError, match="Did you mean --stride"):
        ReplayHarness(Till, strde=2).record(sales(2))


def test_a_check_that_cannot_run_gives_a_report_with_every_key(tmp_path):
    check = Check(Till, sales(2), fingerprint=tmp_path / "till.lzfp")
    refused, recorded, verified = (run(check, action) for action in (Verify(), Record(), Verify()))
    assert (refused.outcome, recorded.outcome, verified.outcome) == ("error", "recorded", "ok")
    assert json.loads(json.dumps(refused.to_json())).keys() == verified.to_json().keys()


def test_mypy_takes_every_keyword_and_every_example_and_rejects_a_mistyped_one(tmp_path):
    pytest.importorskip("mypy")
    ours = {name: options for name, options in options_by_adapter().items() if name != "redis"}
    names = {option.name for options in ours.values() for option in options}
    names |= {setting.option.name for setting in SETTINGS}
    calls = [f"ReplayHarness(dict, {name}=anything)" for name in sorted(names)]
    head = "from typing import Any\nfrom lzreplay import ReplayHarness\nanything: Any\n"
    (tmp_path / "mistyped.py").write_text(head + "ReplayHarness(dict, strde=2)\n" + "\n".join(calls))
    for place, page in enumerate(PAGES):
        for number, block in enumerate(Page.at(page).blocks("python")):
            if "ReplayHarness(" in block or "Check(" in block:
                (tmp_path / f"page_{place}_{number}.py").write_text(block)
    options = [
        "--check-untyped-defs",
        "--ignore-missing-imports",
        "--no-site-packages",
        "--cache-dir=/dev/null",
    ]
    options += [
        "--follow-imports=silent",
        "--disable-error-code=name-defined",
        "--disable-error-code=top-level-await",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "."],
        cwd=tmp_path,
        env={"MYPYPATH": f"{ROOT}:{ROOT / 'adapters'}"},
        capture_output=True,
        text=True,
    )
    errors = re.findall(r".*: error: .*", done.stdout)
    assert len(errors) == 1, done.stdout
    assert errors[0].startswith('mistyped.py:4: error: Unexpected keyword argument "strde"')
