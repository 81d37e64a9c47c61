"""Where a verdict goes: the terminal, the files that CI keeps, and GitHub Actions."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import click

from lzreplay._base.output import forgiving
from lzreplay._base.text import printable
from lzreplay._cli.verdict import EXIT_CODES, Verdict
from lzreplay.errors import ReplayProofError

_COLOURS = {0: "green", 1: "red"}
_FILES = {
    "html": "Also write the report as one self-contained page.",
    "junit": "Also write the report as JUnit XML.",
}
# The commands whose verdict a build rests on.
_GATES = (["check"], ["verify"], ["prove"], ["compare"], ["corpus", "run"], ["sim", "run"])


def output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """`--html` and `--junit`. `Outputs` reads them itself, since they also govern usage errors."""
    for name, text in reversed(_FILES.items()):
        command = click.option(f"--{name}", metavar="FILE", expose_value=False, help=text)(command)
    return command


class Outputs:
    """Made before any of the user's code runs, since it takes over the standard streams."""

    def __init__(self, arguments: Sequence[str]) -> None:
        is_gate = any(arguments[: len(words)] == words for words in _GATES)
        self._is_gate = is_gate and not {"-h", "--help"} & {*arguments}
        self.files = _files_named(arguments) if self._is_gate else {}
        self._json = "--json" in arguments
        self._on_github = os.environ.get("GITHUB_ACTIONS") == "true"
        self._summary_file = os.environ.get("GITHUB_STEP_SUMMARY") if self._on_github else None
        self._stdout, self._stderr = forgiving(sys.stdout, os.dup(1)), forgiving(sys.stderr, os.dup(2))
        # The runner obeys what any process prints. So that is held, and passed on once it is harmless.
        self._held = {number: _hold(number) for number in (1, 2) if self._on_github}
        if self._json:
            os.dup2(2, 1)
        sys.stdout, sys.stderr = forgiving(sys.stdout), forgiving(sys.stderr)

    def begin(self, unfinished: Verdict) -> None:
        """Write the files as they are to stay if the run never ends. Raises if one cannot be written."""
        for error in self._write(unfinished):
            raise error

    def write_files(self, verdict: Verdict) -> Verdict:
        """Returns the verdict, with an error added for each file that could not be written."""
        for error in self._write(verdict):
            verdict = _with_error(verdict, str(error))
        return verdict

    def _write(self, verdict: Verdict) -> list[ReplayProofError]:
        errors = []
        for name, path in list(self.files.items()):
            from lzreplay._report.files import write_html, write_junit

            assert verdict.report
            try:
                (write_html if name == "html" else write_junit)(verdict.report, path)
            except ReplayProofError as error:
                del self.files[name]
                errors.append(error)
        return errors

    def release_held(self) -> None:
        """Pass on what was printed while the command ran."""
        sys.stdout.flush()
        sys.stderr.flush()
        for number, held in self._held.items():
            stream = self._stdout if number == 1 else self._stderr
            with open(held, encoding=stream.encoding, errors="backslashreplace") as lines:
                lines.seek(0)
                for line in lines:
                    print(self._harmless(line.rstrip("\n")), file=stream)

    def show(self, verdict: Verdict) -> None:
        if self._json:
            import json

            document = json.dumps({"outcome": verdict.outcome, **verdict.document})
            print(document.replace("##[", r"##\u005b"), file=self._stdout)
        else:
            headline, *rest = (self._harmless(printable(line)) for line in verdict.lines)
            if not os.environ.get("NO_COLOR"):
                colour = _COLOURS.get(EXIT_CODES[verdict.outcome], "yellow")
                headline = click.style(headline, fg=colour, bold=True)
            stream = self._stderr if verdict.outcome == "error" else self._stdout
            click.echo("\n".join([headline, *rest]), file=stream)
        if self._on_github and self._is_gate:
            self._tell_github(verdict, self._stderr if self._json else self._stdout)

    def _tell_github(self, verdict: Verdict, stream: TextIO) -> None:
        from lzreplay._report.github import annotations, job_summary

        if not verdict.report:
            return
        for command in annotations(verdict.report):
            print(command, file=stream)
        if self._summary_file:
            try:
                with open(self._summary_file, "a", encoding="utf-8") as summary:
                    summary.write(job_summary(verdict.report))
            except OSError as error:
                print(f"lzreplay: cannot write the job summary: {error.strerror}", file=self._stderr)

    def _harmless(self, line: str) -> str:
        if not self._on_github:
            return line
        from lzreplay._report.github import defused

        return defused(line)


def _files_named(arguments: Sequence[str]) -> dict[str, Path]:
    """The files that the command line asks for, however wrong the rest of it is."""
    reader = click.Command(None, params=[click.Option([f"--{name}"]) for name in _FILES])
    with suppress(click.UsageError):
        given = reader.make_context(None, [*arguments], ignore_unknown_options=True, allow_extra_args=True)
        return {name: Path(os.path.abspath(path)) for name, path in given.params.items() if path}
    return {}


def _hold(descriptor: int) -> int:
    """Send what is written to `descriptor` to a file, and return another descriptor of that file."""
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), descriptor)
        return os.dup(file.fileno())


def _with_error(verdict: Verdict, message: str) -> Verdict:
    errors: Any = verdict.document.get("errors", [])
    document = {**verdict.document, "errors": [*errors, {"stream": None, "message": message}]}
    if EXIT_CODES[verdict.outcome]:
        return replace(verdict, lines=[*verdict.lines, "", message], document=document)
    lines = [f"error: {message}", *verdict.lines]
    return replace(verdict, outcome="error", lines=lines, document=document | {"outcome": "error"})
