import json
import textwrap

import pytest

from tests.support import git, lzreplay_json


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def write_log(self, *records):
        self.write("log.jsonl", "".join(json.dumps(record) + "\n" for record in records))

    def commit(self, *paths):
        git("init", "-q", cwd=self.folder)
        git("add", *(paths or ["."]), cwd=self.folder)
        git("commit", "-qm", "A revision", cwd=self.folder)

    def run(self, *arguments, **options):
        return lzreplay_json(*arguments, cwd=self.folder, **options)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
