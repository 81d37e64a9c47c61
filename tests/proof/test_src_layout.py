"""A command that is given `module:name` finds it in `src/`, as a configured check does."""

from tests.support import lzreplay_json


def test_a_scenario_and_both_sides_of_a_comparison_are_imported_from_src(project):
    (project.folder / "src").mkdir()
    project.write("src/jobs.py", "def scenario(world):\n    world.choose_bool('a', 0.5)\n")
    project.write("src/tally.py", "class Tally:\n    def apply(self, event):\n        self.total = 1\n")
    project.write_log({"name": "sold"})
    project.commit()
    assert lzreplay_json("sim", "run", "jobs:scenario", "--seeds", "3", cwd=project.folder)[0] == 0
    project.edit("src/tally.py", "= 1", "= 2")
    code, report = lzreplay_json(
        "compare", "tally:Tally", "log.jsonl", "--against", "HEAD", cwd=project.folder
    )
    assert (code, [(one["expected"], one["actual"]) for one in report["findings"]]) == (1, [("1", "2")])
