import click

from lzreplay._cli.verdict import Verdict, json_option
from lzreplay._demo import play


@click.command()
@json_option
def demo() -> Verdict:
    """Write a small event store, record it, and catch two planted bugs."""
    played = play()
    lines = []
    for number, (scene, output, right) in enumerate(played, 1):
        lines += ["", f"{number}. {scene.title}"]
        lines += [f"   In bank.py, {scene.edit[0]} becomes {scene.edit[1]}."] if scene.edit else []
        lines += ["", f"   $ lzreplay {scene.command}", *(f"   {line}".rstrip() for line in output)]
        lines += [] if right else ["", "   That is not what should have happened."]
    scenes = [
        {"command": scene.command, "output": output, "as_expected": right} for scene, output, right in played
    ]
    if all(right for _, _, right in played):
        return Verdict(
            "ok", ["ok: the demo planted two bugs, and both were caught", *lines], {"scenes": scenes}
        )
    return Verdict("error", ["error: the demo did not go as it should", *lines], {"scenes": scenes})
