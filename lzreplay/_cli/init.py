"""`lzreplay init`: write the config."""

import os

import click

from lzreplay._base.text import count
from lzreplay._cli.verdict import Verdict, json_option
from lzreplay._project.init import init_project


@click.command()
@json_option
def init() -> Verdict:
    """Find the project's applications and workflows, and add a check for each to the config.

    The rest of the file is left as it is, and so are the checks that it has.
    """
    done = init_project()
    file = os.path.relpath(done.file)
    if done.added:
        width = max(map(len, done.added))
        lines = [f"ok: added {count(len(done.added), 'check')} to {file}", ""]
        lines += [f"  {name:<{width}}  {table['subject']}" for name, table in done.added.items()]
    else:
        news = "none was added" if done.unchecked else "nothing new was found"
        lines = [f"ok: {file} has {count(len(done.kept), 'check')}, and {news}"]
    for subject, members in done.unchecked.items():
        lines += ["", f'No check covers these. To cover them, widen a check to subject = "{subject}":']
        lines += [f"  {member}" for member in members]
    if done.against:
        lines += ["", f"Changes are compared with {done.against}."]
    if done.passed_over:
        lines += ["", "Passed over:", *(f"  {one}: {why}" for one, why in done.passed_over.items())]
    lines.append("")
    for purpose, command in done.next_steps:
        lines += [f"  {command}"] if f"{purpose}:" in lines else [f"{purpose}:", f"  {command}"]
    facts = {"file": file, "added": done.added, "kept": done.kept, "passed_over": done.passed_over}
    return Verdict(
        "ok",
        lines,
        facts | {"unchecked": done.unchecked, "next_steps": [command for _, command in done.next_steps]},
    )
