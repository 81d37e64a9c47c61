import json
import subprocess
import sys

from eventsourcing.cipher import AESCipher
from hypothesis import given
from hypothesis import strategies as st

from lzreplay.proof.reduction import shortest_prefix, without_spares
from tests.shop import APP, copy_shop, fill_store, mutate, stream_of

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
