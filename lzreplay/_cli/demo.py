"""`lzreplay demo`: show the tour."""

import click

from lzreplay._cli.verdict import Verdict, json_option
from lzreplay._demo import play


@click.command()
@json_option
def demo() -> Verdict:
    """Set up a check in a temporary project, see it catch an innocent edit, and accept the change."""
    played = play()
    lines = []
    for number, (scene, output, right) in enumerate(played, 1):
        lines += ["", f"{number}. {scene.title}"]
        if scene.edit:
            lines.append(f"   In bank.py, {scene.edit[0]} becomes {scene.edit[1]}.")
        lines += ["", f"   $ lzreplay {scene.command}", *(f"   {line}".rstrip() for line in output)]
        if not right:
            lines += ["", "   That is not what should have happened."]
    scenes = [
        {"command": scene.command, "output": output, "as_expected": right} for scene, output, right in played
    ]
    if all(right for _, _, right in played):
        return Verdict("ok", ["ok: the demo caught a change, and accepted it", *lines], {"scenes": scenes})
    return Verdict("error", ["error: the demo did not go as it should", *lines], {"scenes": scenes})
