import json
from pathlib import Path

from lzreplay.oracle import Submission, add_fixture

SOURCE = Path(__file__).with_name("tower.py").read_text()
CONFIG = {"campaignId": "tower", "seed": "7"}
# Submissions 1 and 2 are both rejected, at the same position of the log.
ASCENT = [
    Submission("search"),
    Submission("climb"),
    Submission("ring"),
    Submission("buy", {"item": "rope"}),
    Submission("climb"),
    Submission("ring"),
]
GATED = ('if "rope" not in state["bag"]', 'if "lamp" not in state["bag"]')
CRASHING = ('state["floor"] += 1', 'state["storey"] += 1')
NEXT_RELEASE = ('"0.1.0"', '"0.2.0"')
WITHDRAWN = ('{"tower":', '{"keep":')


def edited_source(*edits):
    source = SOURCE
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    return source


def tower(*edits):
    """The engine's class, after replacing each (old, new) in its source."""
    module = {}
    exec(compile(edited_source(*edits), "tower.py", "exec"), module)
    return module["Tower"]


def write_tower(project, *edits):
    (project / "tower.py").write_text(edited_source(*edits))


def add_ascent(folder, name="ascent", campaign_version="1.0"):
    return add_fixture(tower(), folder, name, ASCENT, config=CONFIG, campaign_version=campaign_version)


def edit_json(path, change):
    document = json.loads(path.read_bytes())
    change(document)
    path.write_text(json.dumps(document))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
