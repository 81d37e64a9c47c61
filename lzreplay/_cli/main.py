"""Dispatch a command, and turn whatever happens into one report and one exit code."""

import gc
import importlib
import sys
import time
from pathlib import Path
from typing import NoReturn

import click

from lzreplay._base.loading import importing_user_code, src_folders
from lzreplay._base.text import describe_exception
from lzreplay._cli.lifetime import Lifetime
from lzreplay._cli.outputs import Outputs
from lzreplay._cli.verdict import BISECT_SKIP, EXIT_CODES, Verdict
from lzreplay.errors import ReplayProofError

_CHECKS = ("record", "verify", "prove", "compare", "shrink", "export", "sample")
# Each is imported only when it is run, so that --help starts quickly.
COMMANDS = {
    "demo": "See a change caught and accepted, with no set-up.",
    "init": "Find the project's subjects, and write the config.",
    "check": "Run every configured check.",
    "sample": "Save a few streams that cover what a whole store does.",
    "record": "Fingerprint what a log rebuilds to.",
    "verify": "Check that a log still rebuilds to its fingerprint.",
    "prove": "Check that a replay depends on its log alone.",
    "compare": "Replay a log under a git revision and the working tree.",
    "accept": "Accept one intended change, if nothing else differs.",
    "shrink": "Cut a diverging log to a minimal one, with a test.",
    "export": "Save a source as files, in its stored form.",
    "show": "Describe a fingerprint, a capsule or a corpus fixture.",
    "corpus": "Check what is accepted, rejected and concluded.",
    "sim": "Search, replay and shrink simulated runs.",
    "conformance": "Run fixtures of the replay-equivalence contract.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"lzreplay._cli.{'replaying' if cmd_name in _CHECKS else cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


def _show_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        from lzreplay._encoding import core_name

        click.echo(f"lzreplay, version {version('lzreplay')} (core: {core_name()})")
        context.exit()


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and the core in use, and exit.",
)
def cli() -> None:
    """Verify that an event log still rebuilds the same state."""


def main() -> NoReturn:
    arguments, lifetime = sys.argv[1:] or ["--help"], Lifetime()
    outputs, started_s = Outputs(arguments), time.monotonic()
    try:
        verdict = _run(arguments, outputs)
    except (click.Abort, KeyboardInterrupt):
        outputs.release_held()
        lifetime.end_interrupted()
    lifetime.leave_if_forked()
    _mention_slow_core(time.monotonic() - started_s)
    outputs.release_held()
    if verdict is None:
        lifetime.end(0)
    verdict = outputs.write_files(verdict)
    outputs.show(verdict)
    code = EXIT_CODES[verdict.outcome]
    lifetime.end(BISECT_SKIP if code > 1 and "--bisect" in arguments else code)


def _mention_slow_core(elapsed_s: float) -> None:
    # A command that never loaded the encoding was not slowed by it.
    if (core := sys.modules.get("lzreplay._encoding.cores.choice")) and (
        advice := core.slow_core_advice(elapsed_s)
    ):
        click.echo(advice, err=True)


def _load(command: str) -> None:
    """Import the command. What that makes lasts to the end, so the collector is told to pass over it."""
    gc.disable()
    try:
        cli.get_command(click.Context(cli), command)
        gc.freeze()
    finally:
        gc.enable()


def _run(arguments: list[str], outputs: Outputs) -> Verdict | None:
    def failure(message: str) -> Verdict:
        from lzreplay._cli import conclusion

        return conclusion.failure(arguments[0], message)

    try:
        if outputs.files:
            # If this process is killed, the files must not go on saying that an earlier run passed.
            outputs.begin(failure("the run did not finish"))
        # Last, so that a package which is installed, perhaps with compiled parts, is still the one imported.
        sys.path += src_folders(Path.cwd())
        # The user's code may import more of itself at any time, under any command.
        with importing_user_code():
            _load(arguments[0])
            result = cli.main(arguments, "lzreplay", standalone_mode=False)
    except (click.Abort, KeyboardInterrupt):
        raise
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "lzreplay"
        # A group without its command is answered with its whole help.
        message = error.format_message()
        cause = "a command is missing" if message.startswith("Usage:") else message
        return failure(f"{cause}\nFor help: {command} --help")
    except (ReplayProofError, OSError) as error:
        return failure(str(error))
    except BaseException as error:
        # Python's own exit code would be 1, or the 0 of a stray sys.exit(): both are verdicts here.
        sys.excepthook(type(error), error, error.__traceback__)
        return failure(f"the check stopped unexpectedly: {describe_exception(error)}")
    return result if isinstance(result, Verdict) else None
