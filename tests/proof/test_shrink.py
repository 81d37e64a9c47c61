import json
import os
import subprocess
import sys
import textwrap

import pytest
from eventsourcing.cipher import AESCipher
from hypothesis import given
from hypothesis import strategies as st

from lzreplay._proof.shrinking.shrink import shortest_prefix, without_spares
from tests.shop import APP, copy_shop, fill_store, mutate, stream_of
from tests.support import git, lzreplay, suggested

THREE_STEPS = """
    import time

    class Gun:
        def __init__(self):
            self.steps, self.fired_at = 0, None

        def apply(self, event):
            if (event.name, self.steps) in [("load", 0), ("aim", 1)]:
                self.steps += 1
            if event.name == "fire" and self.steps == 2:
                self.fired_at = time.time()
            if event.name == "jam" and not self.steps:
                raise ValueError("nothing is loaded")
"""


def run_pytest(project, test):
    command = [sys.executable, "-m", "pytest", "-q", "--assert=plain", test]
    return subprocess.run(command, cwd=project.folder, capture_output=True, text=True)


@given(st.sets(st.integers(0, 299), min_size=1, max_size=6))
def test_exactly_the_needed_items_are_kept(needed):
    assert without_spares(range(300), needed.issubset) == sorted(needed)
    assert shortest_prefix(range(300), needed.issubset) == list(range(max(needed) + 1))


@given(st.integers(1, 40), st.randoms(use_true_random=False))
def test_no_one_item_can_go_whatever_the_test(size, random):
    answers = {tuple(range(size)): True}

    def holds(items):
        return answers.setdefault(tuple(items), random.random() < 0.3)

    kept = without_spares(range(size), holds)
    assert holds(kept)
    assert len(kept) == 1 or not any(holds(kept[:at] + kept[at + 1 :]) for at in range(len(kept)))


def test_a_log_shrinks_to_the_three_events_that_matter_and_not_to_another_fault(project):
    project.write("gun.py", THREE_STEPS)
    names = {40: "load", 90: "jam", 170: "aim", 260: "fire"}
    project.write_log(*({"seq": seq, "name": names.get(seq, "wait")} for seq in range(300)))
    code, report = project.run("shrink", "gun:Gun", "log.jsonl", "-o", "late-shot.jsonl")
    lines = (project.folder / "late-shot.jsonl").read_text().splitlines()
    assert (code, report["kept"], report["test"]) == (1, {"log": [40, 170, 260]}, "test_late_shot.py")
    assert [json.loads(line)["name"] for line in lines] == ["load", "aim", "fire"]
    assert [(one["cause"], one["location"]) for one in report["findings"]] == [("clock", "gun.py:11")]
    project.edit("gun.py", "time.time()", "event.seq")
    assert run_pytest(project, report["test"]).returncode == 0


def test_nothing_is_written_for_a_sound_subject_or_over_a_file(project):
    project.write("gun.py", THREE_STEPS)
    project.write_log({"name": "load"})
    assert project.run("shrink", "gun:Gun", "log.jsonl")[0] == 0
    assert not list(project.folder.glob("*shrunk*"))
    project.write("test_shrunk.py", "mine")
    for arguments, words in [([], "already exists"), (["-o", "log.jsonl", "--force"], "is an input")]:
        code, report = project.run("shrink", "gun:Gun", "log.jsonl", *arguments)
        assert (code, words in report["errors"][0]["message"]) == (2, True)


def test_an_encrypted_store_shrinks_to_an_encrypted_prefix_and_a_test_of_the_old_values(project, monkeypatch):
    monkeypatch.setenv("CIPHER_TOPIC", "eventsourcing.cipher:AESCipher")
    monkeypatch.setenv("CIPHER_KEY", key := AESCipher.create_key(16))
    fill_store(copy_shop(project.folder), orders=1)
    project.commit("shop")
    mutate(project.folder, "rounding")
    code, report = project.run("shrink", APP, "shop.db", "--against", "HEAD")
    assert (code, report["kept"]) == (1, {stream_of("Order SO-0"): [1, 2, 3, 4]})
    written = b"".join(
        (project.folder / report[name]).read_bytes() for name in ("output", "fingerprint", "test")
    )
    assert not any(secret in written for secret in (b"leave at door", b"0.52", key.encode()))
    assert "tax differs" in run_pytest(project, report["test"]).stdout
    copy_shop(project.folder)
    assert run_pytest(project, report["test"]).returncode == 0


LOYALTY = """
    import os
    with open("processes", "a") as processes:
        print(os.getpid(), file=processes)
    PROMOTED = []

    class Loyalty:
        def __init__(self):
            self.orders, self.gold = 0, False

        def apply(self, event):
            self.orders += 1
            self.gold = self.orders >= 30
"""


def shrink_against_head(project, subject):
    return project.run("shrink", subject, "log.jsonl", "--against", "HEAD")


def test_the_processes_do_not_grow_with_the_events_that_are_needed(project):
    project.write("loyalty.py", LOYALTY)
    project.write_log(*({"name": "ordered"} for _ in range(120)))
    project.commit()
    project.edit("loyalty.py", ">=", ">")
    assert len(shrink_against_head(project, "loyalty:Loyalty")[1]["kept"]["log"]) == 30
    assert len((project.folder / "processes").read_text().split()) <= 17


def test_a_fault_that_shows_once_in_a_process_still_shrinks(project):
    first_only = "self.gold = event.name == 'vip' and not PROMOTED and not PROMOTED.append(1)"
    project.write("loyalty.py", LOYALTY)
    project.write_log(*({"name": name} for name in ["ordered", "ordered", "vip"]))
    project.commit()
    project.edit("loyalty.py", "self.gold = self.orders >= 30", first_only)
    assert shrink_against_head(project, "loyalty:Loyalty")[1]["kept"] == {"log": [2]}


TILL = """
    class Till:
        def __init__(self):
            self.tax, self.note, self.large = 0, "", False

        def apply(self, event):
            if event.name == "sale":
                self.tax += event.payload * 2
                self.note = "sold"
            if event.name == "audit" and event.payload > 10:
                self.large = True
"""


def write_till(project, under=""):
    project.write(f"{under}till.py", TILL)
    events = [("wait", 0), ("sale", 5), ("audit", 10), ("sale", 7)]
    project.write_log(*({"kind": name, "payload": payload} for name, payload in events))
    project.commit()


def compare_till(project, *more, **options):
    arguments = "compare", "till:Till", "log.jsonl", "--name-field", "kind", "--against", "HEAD", *more
    return lzreplay(*arguments, cwd=project.folder, **options).stdout


def test_the_commands_that_compare_suggests_keep_its_options_and_work(project):
    write_till(project)
    project.write("shrunk.jsonl", "of an earlier run")
    project.edit("till.py", "tax", "vat")
    project.edit("till.py", "self.note", "self.remark")
    project.edit("till.py", '"sold"', "__import__('time').time()")
    project.edit("till.py", "* 2", "* 3")
    said = compare_till(project, "--rename", "tax=vat", "--rename", "note=remark", "--ignore", "note")
    assert project.run(*suggested(said, "prove"))[0] == 0
    _, report = project.run(*suggested(said, "shrink"))
    assert (report["kept"], report["output"]) == ({"log": [1]}, "shrunk2.jsonl")
    assert "vat differs" in run_pytest(project, report["test"]).stdout
    project.edit("till.py", "* 3", "* 2")
    assert run_pytest(project, report["test"]).returncode == 0


def test_the_test_passes_once_mended_though_the_old_code_ignores_the_event(project):
    write_till(project)
    project.edit("till.py", "> 10", ">= 10")
    _, report = project.run(*suggested(compare_till(project), "shrink"))
    assert report["kept"] == {"log": [1, 2]}
    project.edit("till.py", ">= 10", "> 10")
    assert run_pytest(project, report["test"]).returncode == 0


def test_a_crash_that_the_change_mends_shrinks_to_a_test_that_it_stays_mended(project):
    write_till(project)
    project.edit("till.py", "> 10", "> None")
    project.commit()
    project.edit("till.py", "> None", "> 5")
    _, report = project.run(*suggested(compare_till(project), "shrink"))
    assert (report["kept"], report["fingerprint"]) == ({"log": [2]}, None)
    assert run_pytest(project, report["test"]).returncode == 0
    git("checkout", "till.py", cwd=project.folder)
    assert "TypeError" in run_pytest(project, report["test"]).stdout


def test_in_a_second_worktree_the_suggested_test_runs_that_worktrees_code(project, monkeypatch):
    main, feature = (type(project)(project.folder / name) for name in ("main", "feature"))
    write_till(main, "src/")
    git("worktree", "add", "-q", feature.folder, cwd=main.folder)
    feature.edit("src/till.py", "* 2", "* 3")
    monkeypatch.setenv("PYTHONPATH", str(main.folder / "src"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    said = lzreplay(*suggested(compare_till(feature), "shrink"), cwd=feature.folder).stdout
    done = subprocess.run(
        said.splitlines()[-1], shell=True, cwd=feature.folder, capture_output=True, text=True
    )
    assert "tax differs" in done.stdout


@pytest.mark.parametrize(("pinned", "code"), [((), 1), (("--pin-env", "RATE"), 0)])
def test_a_pinned_variable_is_not_varied(project, pinned, code):
    project.write("till.py", TILL.replace("* 2", "* len(__import__('os').environ.get('RATE', '..'))"))
    project.write_log({"name": "sale", "payload": 5})
    assert project.run("shrink", "till:Till", "log.jsonl", *pinned)[0] == code


def test_the_test_of_code_that_reads_the_clock_passes_once_the_change_is_undone(project):
    project.write("till.py", "import time\n" + textwrap.dedent(TILL).replace("* 2", "* 2 + time.time()"))
    project.write_log({"name": "sale", "payload": 5})
    project.commit()
    project.edit("till.py", "* 2", "* 3")
    _, report = shrink_against_head(project, "till:Till")
    assert report["fingerprint"] is None
    project.commit()
    assert "tax differs" in run_pytest(project, report["test"]).stdout
    project.edit("till.py", "* 3", "* 2")
    assert run_pytest(project, report["test"]).returncode == 0


def test_an_output_in_a_folder_that_does_not_exist_is_refused_before_any_work(project):
    code, report = project.run("shrink", "absent:Till", "log.jsonl", "-o", "cases/small.jsonl")
    assert (code, report["errors"][0]["message"]) == (
        2,
        "cannot write cases/small.jsonl: there is no folder cases",
    )
