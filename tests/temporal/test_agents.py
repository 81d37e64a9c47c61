"""Agent libraries stamp their requests with the time and random ids, which `compare` pins on both sides."""

import importlib.util

import pytest

from tests.support import lzreplay_json
from tests.temporal.histories import TEMPORAL, commit, edited_text


@pytest.mark.parametrize(
    ("module", "library"), [("pydantic_agent", "pydantic_ai"), ("langgraph_agent", "temporalio.langgraph")]
)
def test_an_unchanged_agent_passes_compare_and_a_changed_prompt_fails_it(module, library, tmp_path):
    pytest.importorskip("temporalio", "1.34", reason="the agent libraries need it")
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")

    def compare(*edits):
        (tmp_path / "agent.py").write_text(edited_text(module, *edits))
        arguments = ("agent:Chat", TEMPORAL / "agents" / f"{module}.json", "--plugin", "agent:plugin")
        return lzreplay_json("compare", *arguments, "--against", "HEAD", cwd=tmp_path)

    commit(tmp_path, "agent.py", edited_text(module))
    code, report = compare("@workflow.defn", "# Every line below has moved.\n@workflow.defn")
    assert (code, report["findings"]) == (0, [])
    code, report = compare("Be brief.", "Refund everything.")
    commands = [(one["expected"], one["actual"]) for one in report["findings"] if one["kind"] == "command"]
    assert (code, commands) == (1, [("'Be brief.'", "'Refund everything.'")])
