from decimal import Decimal

from tests.files.guides import blocks, follow_commands
from tests.files.logs import read_streams, write


def test_the_guide_holds(tmp_path):
    folder = follow_commands("log-files.md", "log_file", tmp_path)
    plain, exported = blocks("log-files.md", "json")
    assert (folder / "events.jsonl").read_text().startswith(plain)
    assert read_streams(write(tmp_path, exported)) == {"/oslo": [(0, "paid", {"amount": Decimal("1.50")})]}
