import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from lzreplay import ReplayFormatError
from lzreplay._proof.comparison.acceptances import FOLDER, read_acceptance
from tests.support import CASES, git, lzreplay, suggested

TILL = """
    class Till:
        def __init__(self):
            self.lines = []
            self.status = "new"

        def apply(self, event):
            self.lines.append({"cents": event.payload, "tax": event.payload // 10})
            self.status = "open"
"""
SHOP = """
    from eventsourcing.application import Application
    from eventsourcing.domain import Aggregate, event

    class Order(Aggregate):
        def __init__(self):
            self.status = "new"

        @event("Paid")
        def pay(self, cents):
            if cents:
                self.cents = cents

        @property
        def is_new(self):
            return self.status == "new"

    class Invoice(Aggregate):
        def __init__(self):
            self.status = "due"

    class Shop(Application):
        pass

    if __name__ == "__main__":
        from app import Invoice, Order, Shop

        orders = [Order(), Order()]
        orders[0].pay(0), orders[1].pay(5)
        with Shop({"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": "shop.db"}) as shop:
            shop.save(*orders, Invoice())
"""
FINGERPRINT, REVISION = 'fingerprint = "till.lzfp"\n', 'against = "trunk"\n'
TAX = "lines[*].tax"


def sales(project, *cents):
    project.write_log(*({"name": "sold", "payload": one} for one in cents))


def start(project, config, subject='subject = "till:Till"\nsource = "log.jsonl"\n'):
    """Commit the project on `trunk`, and go to a branch."""
    project.write("lzreplay.toml", f"[checks.till]\n{subject}{config}")
    if FINGERPRINT in config:
        assert project.run("record", "till")[0] == 0
    project.commit()
    git("branch", "trunk", cwd=project.folder)
    git("checkout", "-qb", "change", cwd=project.folder)


@pytest.fixture
def till(project):
    project.write("till.py", TILL)
    sales(project, 105, 19, 1000)
    return project


def round_half_up(project):
    project.edit("till.py", "event.payload // 10", "(event.payload + 5) // 10")


def accept(project, *selectors):
    return project.run("accept", "till", *selectors, "--why", 'Round "half" up')


def found(result):
    code, report = result
    return code, [(one["seq"], one["path"] or one["label"]) for one in report["findings"]]


def files(project):
    kept = [*project.folder.glob("*.lzfp"), *project.folder.glob(".lzreplay/**/*.*")]
    return {path.name: path.read_bytes() for path in kept}


def merge(project):
    project.commit()
    git("checkout", "-q", "trunk", cwd=project.folder)
    git("merge", "-q", "--squash", "change", cwd=project.folder)
    project.commit()


@pytest.mark.parametrize("config", [FINGERPRINT + REVISION, FINGERPRINT + "values = true\n"])
def test_an_accepted_place_does_not_hide_a_later_change_in_the_same_label(till, config):
    start(till, config)
    before = files(till)
    round_half_up(till)
    till.edit("till.py", '"cents": event.payload', '"cents": min(event.payload, 999)')
    assert found(accept(till, TAX)) == (1, [(2, "lines[2]['cents']")])
    assert files(till) == before and not (till.folder / ".lzreplay").exists()

    till.edit("till.py", "min(event.payload, 999)", "event.payload")
    assert accept(till, TAX)[0] == 0
    assert till.run("verify", "till")[0] == 0
    (file,) = till.folder.glob(".lzreplay/accepted/*")
    written = tomllib.loads(file.read_text())
    assert (written["selectors"], written["why"]) == ([TAX], 'Round "half" up')
    assert written["summary"] == ["lines[*].tax changes lines in 1 of 1 stream (first at sold)"]


def test_the_printed_command_clears_the_report_until_the_change_is_merged(till):
    start(till, REVISION)
    round_half_up(till)
    command = suggested(lzreplay("compare", "till", cwd=till.folder).stdout, "accept")
    assert command == ["accept", "till", TAX, "--why", "REASON"]
    assert till.run(*command)[0] == 0
    code, report = till.run("compare", "till")
    assert code == 0 and report["notes"]["accepted"][0].startswith(f"{TAX} (.lzreplay/accepted/till-reason-")

    merge(till)
    (file,) = till.folder.glob(".lzreplay/accepted/*")
    sales(till, 104)
    file.rename(file.with_name("renamed.toml"))
    till.edit("till.py", "+ 5", "+ 9")
    result = till.run("compare", "till")
    assert found(result) == (1, [(0, "lines[0]['tax']")]) and [*result[1]["notes"]] == ["old_logs"]


def test_an_acceptance_holds_for_the_same_values_or_the_same_code(till):
    def compared(*flags):
        code, report = till.run("compare", "till", *flags)
        return code, [topic for topic in report["notes"] if topic.startswith("accept")]

    holds, lapsed = (0, ["accepted"]), (1, ["acceptances_not_honoured"])
    till.write(
        "till.py", TILL + '\n        tax = property(lambda self: self.lines and self.lines[0]["tax"])\n'
    )
    start(till, REVISION)
    round_half_up(till)
    assert accept(till, TAX, "tax")[0] == 0
    assert compared("--observe", "tax") == holds
    till.edit("till.py", "class Till:", "class Till:  # A comment.")
    assert compared() == holds
    till.edit("till.py", "+ 5)", "+ 5 + event.payload // 1000 * 10)")
    assert compared() == compared("--stride", "2") == lapsed

    till.edit("till.py", "// 1000 * 10", "// 2000 * 10")
    sales(till, 105, 19, 1000, 2000)
    assert compared() == lapsed
    assert till.run(*suggested(lzreplay("compare", "till", cwd=till.folder).stdout, "accept"))[0] == 0
    sales(till, 105, 19, 1000, 2000, 7)
    assert compared() == holds


@pytest.mark.parametrize(("file", "old", "new"), [("half.txt", "5", "6"), ("rates.py", "10", "9")])
def test_the_reviewed_code_includes_late_imports_and_files_that_are_read(till, file, old, new):
    start(till, FINGERPRINT)
    till.write("half.txt", "5")
    till.write("rates.py", "RATE = 10")
    tax = '(event.payload + int(open("half.txt").read())) // __import__("rates").RATE'
    till.edit("till.py", "event.payload // 10", tax)
    assert accept(till, "lines")[0] == 0
    assert till.run("compare", "till", "--against", "trunk")[0] == 0
    till.edit(file, old, new)
    assert till.run("compare", "till", "--against", "trunk")[0] == 1


def test_a_stored_acceptance_opens_and_is_honoured(till):
    golden = Path(__file__).parents[1] / "golden" / "acceptance" / "v1.toml"
    assert read_acceptance(golden).selectors == (TAX,)
    start(till, REVISION)
    round_half_up(till)
    (till.folder / FOLDER).mkdir(parents=True)
    file = Path(shutil.copy(golden, till.folder / FOLDER))
    assert till.run("compare", "till")[0] == 0
    assert till.run("compare", "till", "--stride", "2")[0] == 0
    file.write_text(golden.read_text().replace("version = 1", "version = 2"))
    with pytest.raises(ReplayFormatError, match="Upgrade lzreplay"):
        read_acceptance(file)


def test_accepting_does_not_store_an_exclusion(till):
    till.write_log(*({"name": "sold", "payload": 105, "till": one} for one in "ab"))
    start(till, FINGERPRINT + 'stream_field = "till"\n')
    till.edit("lzreplay.toml", "stream_field", 'exclude_stream = ["b"]\nstream_field')
    round_half_up(till)
    assert accept(till, "lines")[1]["notes"]["dropped"] == ["1 stream"]
    assert till.run("verify", "till")[0] == 0
    till.edit("lzreplay.toml", 'exclude_stream = ["b"]', "")
    assert till.run("verify", "till")[1]["outcome"] == "log_mismatch"


def test_accepting_does_not_store_what_is_ignored(till):
    start(till, FINGERPRINT)
    till.edit("lzreplay.toml", "fingerprint", 'ignore = ["status"]\nfingerprint')
    round_half_up(till)
    assert accept(till, "lines")[0] == till.run("verify", "till")[0] == 0
    till.edit("lzreplay.toml", 'ignore = ["status"]', "")
    assert found(till.run("verify", "till")) == (1, [(-1, "status")])


def test_a_property_that_newly_raises_cannot_be_accepted(till):
    till.write("till.py", TILL + "\n        total = property(lambda self: len(self.lines))\n")
    start(till, REVISION)
    till.edit("till.py", "len(self.lines)", "len(self.lnies)")
    done = lzreplay("accept", "till", "total", "--why", "None", cwd=till.folder)
    assert done.returncode == 1 and "lzreplay accept" not in done.stdout


def test_an_attribute_that_becomes_a_property_is_compared(till):
    start(till, REVISION)
    till.write(
        "till.py", TILL.replace("status", "_status") + '\n        status = property(lambda _: "open")\n'
    )
    compare = "compare", "till", "--rename", "status=_status"
    assert till.run(*compare)[0] == 0
    till.edit("till.py", '_: "open"', '_: "shut"')
    assert found(till.run(*compare)) == (1, [(2, "status")])


def test_an_attribute_that_leaves_its_default_is_not_new(till):
    till.edit("till.py", "class Till:", "class Till:\n    large = seen = False")
    start(till, FINGERPRINT + REVISION + "allow_new = true\n")
    more = "\n        self.large, self.seen, self.new = event.payload > 999, True, 1"
    till.edit("till.py", '"open"', f'"open"{more}')
    assert found(till.run("compare", "till")) == (1, [(0, "seen"), (2, "large")])
    assert found(till.run("verify", "till")) == (1, [(0, "seen")])


def test_what_is_ignored_in_the_revision_alone_is_listed(till):
    start(till, REVISION)
    till.edit("till.py", "self.lines.append(", "(")
    code, report = till.run("compare", "till", "--ignore", "lines[*]")
    assert (code, report["notes"]["ignored"]) == (1, ["lines[*]"])


def test_extending_offers_the_narrowest_accept_that_works(till):
    start(till, FINGERPRINT + REVISION + "allow_new = true\n")
    till.edit("till.py", '{"cents"', '{"sku": None, "cents"')
    sales(till, 105, 19, 1000, 5)
    command = suggested(lzreplay("record", "till", "--extend", cwd=till.folder).stdout, "accept")
    assert command[2:-2] == ["lines[*].sku"]
    assert till.run(*command)[0] == till.run("verify", "till")[0] == 0


def test_a_branch_is_compared_with_where_it_left_its_target(till):
    start(till, REVISION)
    git("checkout", "-q", "trunk", cwd=till.folder)
    round_half_up(till)
    till.commit()
    git("checkout", "-q", "change", cwd=till.folder)
    assert till.run("compare", "till")[0] == 0
    assert till.run("compare", "till:Till", "log.jsonl", "--against", "trunk")[0] == 1


def test_an_acceptance_is_for_its_own_check_alone(till):
    start(till, f'{REVISION}[checks.other]\nsubject = "till:Till"\nsource = "log.jsonl"\n{REVISION}')
    round_half_up(till)
    assert accept(till, TAX)[0] == 0
    assert till.run("compare", "other")[0] == 1
    (file,) = till.folder.glob(".lzreplay/accepted/*")
    file.write_text(file.read_text().partition("[seal]")[0])
    code, report = till.run("compare", "till")
    assert code == 2 and f"{file.name} is damaged" in report["errors"][0]["message"]


def test_a_fingerprint_without_values_accepts_only_whole_labels(till):
    start(till, FINGERPRINT)
    round_half_up(till)
    code, report = accept(till, TAX)
    assert code == 2 and "cannot show where lines differs" in report["errors"][0]["message"]
    code, report = accept(till, "lines", "status")
    assert code == 2 and "nothing to accept for status" in report["errors"][0]["message"]
    assert not (till.folder / ".lzreplay").exists()
    assert till.run(*suggested(lzreplay("verify", "till", cwd=till.folder).stdout, "accept"))[0] == 0
    assert till.run("verify", "till")[0] == 0


def test_a_revision_that_shares_a_bug_cannot_vouch_for_the_fingerprint(till):
    start(till, FINGERPRINT + 'against = "HEAD"\n')
    till.edit("till.py", '"cents": event.payload', '"cents": min(event.payload, 999)')
    till.commit()
    round_half_up(till)
    code, report = accept(till, TAX)
    assert code == 2 and "HEAD has other values there too" in report["errors"][0]["message"]


def test_each_printed_accept_works_when_the_recorded_code_had_a_hidden_input(till):
    till.edit("till.py", '"cents": event.payload', '"cents": __import__("time").time_ns()')
    start(till, FINGERPRINT + REVISION)
    till.edit("till.py", '__import__("time").time_ns()', "event.payload")
    till.edit("till.py", '"open"', '"busy"')
    commands = [["verify"], ["compare"], ["accept", "status", "--why", "REASON"]]
    printed = [lzreplay(first, "till", *rest, cwd=till.folder).stdout for first, *rest in commands]
    assert [sorted(suggested(one, "accept")[2:-2]) for one in printed] == [["lines", "status"]] * 3
    assert till.run(*suggested(printed[0], "accept"))[0] == 0


def test_a_new_exception_cannot_be_accepted_and_a_mended_one_can(till):
    till.edit("till.py", 'self.status = "open"', "self.status = 1 // (event.payload - 19)")
    start(till, REVISION)
    till.edit("till.py", "- 19)", "- 105)")
    done = lzreplay("accept", "till", "*", "--why", "None", cwd=till.folder)
    assert done.returncode == 1 and "lzreplay accept" not in done.stdout

    till.edit("till.py", "- 105)", "- 19 or 1)")
    command = suggested(lzreplay("compare", "till", cwd=till.folder).stdout, "accept")
    assert command[2] == "__raised__" and till.run(*command)[0] == 0
    code, report = till.run("compare", "till")
    assert (code, report["unchecked"]["events"]) == (0, 2)


def test_private_keys_stay_out_of_the_printed_command(till):
    till.edit("till.py", "self.lines = []", "self.lines = {}")
    till.edit("till.py", "self.lines.append({", 'self.lines.setdefault(f"card{event.payload}", {')
    sales(till, 105)
    start(till, FINGERPRINT + "values = true\nredact = true\n")
    round_half_up(till)
    output = lzreplay("verify", "till", cwd=till.folder).stdout
    assert "card105" not in output and suggested(output, "accept")[2] == TAX


def test_recording_by_force_says_what_changed(till):
    start(till, FINGERPRINT)
    round_half_up(till)
    sales(till, 105, 19, 1000, 5)
    assert till.run("record", "till", "--force")[1]["notes"]["changed"] == [
        "1 stream grew",
        "lines differs after sold in 1 of 1 stream",
    ]


class TestTypes:
    @pytest.fixture
    def shop(self, project):
        project.write("app.py", SHOP)
        subprocess.run([sys.executable, "-B", "app.py"], cwd=project.folder, check=True)
        start(project, FINGERPRINT + REVISION, 'subject = "app:Shop"\nsource = "shop.db"\n')
        return project

    def test_one_type_is_picked_and_properties_are_compared(self, shop):
        shop.edit("app.py", 'status = "new"', 'status = "open"')
        shop.edit("app.py", '"due"', '"paid"')

        def labels(*arguments):
            return {(one["type"], one["label"]) for one in shop.run(*arguments)[1]["findings"]}

        assert labels("verify", "till", "--ignore", "Order:status") == {("Invoice", "status")}
        assert labels("accept", "till", "Order:status", "--why", "A new word") == {
            ("Invoice", "status"),
            ("Order", "is_new"),
        }

    def test_an_attribute_that_other_streams_have_is_not_new(self, shop):
        shop.edit("app.py", "if cents:", "self.paid = True\n        if True:")
        code, report = shop.run("verify", "till", "--allow-new")
        assert (code, [one["label"] for one in report["findings"]]) == (1, ["cents"])
        assert report["notes"]["added"] == ["Order:paid"]


def test_compare_passes_what_is_added_inside_a_value_and_nothing_else(till):
    start(till, REVISION + "allow_new = true\n")
    till.edit("till.py", '"cents": event.payload', '"coupon": None, "cents": min(event.payload, 999)')
    result = till.run("compare", "till")
    assert found(result) == (1, [(2, "lines[2]['cents']")])
    assert result[1]["notes"]["added"] == ["lines[*]['coupon']"]


def test_accepting_again_only_brings_the_fingerprint_up_to_date(till):
    start(till, FINGERPRINT + REVISION)
    round_half_up(till)
    assert accept(till, TAX)[0] == 0
    git("checkout", "trunk", "--", "till.lzfp", cwd=till.folder)
    assert accept(till, TAX)[1]["written"] == ["till.lzfp"]
    assert "accepted already" in accept(till, TAX)[1]["errors"][0]["message"]


def test_a_field_of_a_workflows_command_is_accepted_by_its_path(project):
    shutil.copy(CASES / "temporal" / "charge_workflows.py", project.folder / "flows.py")
    shutil.copytree(CASES / "temporal" / "charges", project.folder / "charges")
    start(project, FINGERPRINT + REVISION, 'subject = "flows"\nsource = "charges"\n')
    project.edit("flows.py", "    cents: int\n", "    cents: int\n    coupon: str | None = None\n")
    command = suggested(lzreplay("compare", "till", cwd=project.folder).stdout, "accept")
    assert command[2:-2] == [f"{type}:activity.charge.input[0].coupon" for type in ("Order", "Pair")]
    assert project.run(*command)[0] == 0
    assert project.run("verify", "till")[0] == 0


def test_a_property_that_becomes_an_attribute_is_not_new(till):
    till.write("till.py", TILL + "\n        total = property(lambda self: len(self.lines))\n")
    start(till, REVISION + "allow_new = true\n")
    till.write("till.py", TILL + "            self.total = 0\n")
    assert found(till.run("compare", "till")) == (1, [(2, "total")])
