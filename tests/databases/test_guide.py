from tests.guides import Guide

GUIDE = Guide("docs/reference/read-models.md")


def test_the_commands_catch_the_overwritten_count_and_make_no_database(tmp_path):
    GUIDE.write_files(tmp_path)
    GUIDE.follow(tmp_path)
    assert not (tmp_path / "stock.db").exists()
