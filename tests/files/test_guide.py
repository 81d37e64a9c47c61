from decimal import Decimal

from tests.files.logs import read_streams, write
from tests.guides import Guide, copy_example

GUIDE = Guide("docs/reference/log-files.md")


def test_the_guide_holds(tmp_path):
    GUIDE.follow(folder := copy_example("log_file", tmp_path))
    plain, exported = GUIDE.blocks("json")
    assert (folder / "events.jsonl").read_text().startswith(plain)
    assert read_streams(write(tmp_path, exported)) == {"/oslo": [(0, "paid", {"amount": Decimal("1.50")})]}
