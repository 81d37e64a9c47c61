from tests.guides import Guide


def test_the_commands_print_what_the_guide_shows(tmp_path):
    guide = Guide("docs/reference/followers.md")
    guide.write_files(tmp_path)
    assert guide.follow(tmp_path).startswith("recorded")
