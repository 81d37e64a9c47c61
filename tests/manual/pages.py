"""Follow a page of the manual as a reader would. CONTRIBUTING.md says how pages mark their examples."""

import doctest
import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass

from lzreplay._cli.verdict import EXIT_CODES
from tests.support import ROOT, edit, service

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
_STEP = re.compile(
    r"^(?:<!-- tested by (?P<test>\S+) -->\n)?"
    r"```(?P<language>\w*)(?: (?P<file>\S+))?\n(?P<text>(?s:.*?))^```$"
    r"|\bIn\s`(?P<edited>[^`\s]+)`,\schange\s`(?P<old>[^`]+)`\sto\s`(?P<new>[^`]+)`",
    re.M,
)
_COMMAND = r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)"
_SERVICES = {
    "POSTGRES_URL": "LZREPLAY_TEST_POSTGRES",
    "REDIS_URL": "LZREPLAY_TEST_REDIS",
    "TEMPORAL_ADDRESS": "LZREPLAY_TEST_TEMPORAL",
}
_GIT = {
    **dict.fromkeys(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"], "lzreplay tests"),
    **dict.fromkeys(["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"], "tests@example.org"),
    "GIT_CONFIG_GLOBAL": os.devnull,
}


def copy_example(name, folder):
    leftovers = shutil.ignore_patterns("__pycache__", ".*")
    return shutil.copytree(ROOT / "examples" / name, folder, ignore=leftovers, dirs_exist_ok=True)


def shell(script, folder, **variables):
    """What a terminal would show is all in `stdout`."""
    variables |= {name: service(ours) for name, ours in _SERVICES.items() if f"${name}" in script}
    variables["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return subprocess.run(
        ["bash", "-c", script],
        cwd=folder,
        env=os.environ | _GIT | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def shows(shown, printed):
    """Whether `shown` is the whole of `printed`, line for line.

    A line of `...` stands for any number of lines. Within a line, `...` stands for any text on that line.
    """
    pattern = ""
    for line in shown.rstrip().splitlines():
        if line.strip() == "...":
            pattern += r"(?:.*\n)*?"
        else:
            pattern += ".*".join(map(re.escape, line.split("..."))) + r"\n"
    return re.fullmatch(pattern or r"\n", printed.rstrip() + "\n") is not None


def mentions(text, name):
    """Whether `text` has this name or flag as a whole word: `--stream-field` is not `--stream`."""
    return re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text) is not None


@dataclass
class Page:
    text: str

    @classmethod
    def at(cls, path):
        return cls((ROOT / path).read_text("utf-8"))

    def blocks(self, language):
        return [step["text"] for step in _STEP.finditer(self.text) if step["language"] == language]

    def tests_named(self):
        return [step["test"] for step in _STEP.finditer(self.text) if step["test"]]

    def write_files(self, folder):
        """Only save the page's files, as they first stand."""
        for step in reversed(list(_STEP.finditer(self.text))):
            if step["file"]:
                _save(folder / step["file"], step["text"])

    def follow(self, folder):
        """Take each step in order, and return what each command printed."""
        for example in re.findall(r"\]\([./]*examples/(\w+)/?\)", self.text):
            copy_example(example, folder)
        quotable = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        outputs, variables = [], {}
        for step in _STEP.finditer(self.text):
            text, path = step["text"], folder / (step["file"] or "")
            if step["edited"]:
                edit(folder / step["edited"], step["old"], step["new"])
            elif path in quotable:
                assert text.encode() in quotable[path], f"the page misquotes {path.name}"
            elif step["file"]:
                _save(path, text)
            elif step["test"]:
                continue
            elif step["language"] == "console":
                assert text.startswith("$ "), text
                outputs += [_run(*one, folder, variables) for one in re.findall(_COMMAND, text, re.M)]
            elif step["language"] in ("python", "pycon"):
                _run_python(step["language"], folder, self.blocks(step["language"]), text, variables)
            else:
                raise AssertionError(f"no test runs this example:\n{text}")
        return outputs


def _save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _run(command, shown, folder, variables):
    if exported := re.fullmatch(r"export (\w+)=(.*)", command):
        variables[exported[1]] = shell(f"printf %s {exported[2]}", folder, **variables).stdout
        return ""
    done = shell(command, folder, **variables)
    account = f"$ {command}\nThe page shows:\n{shown}\nIt printed:\n{done.stdout}"
    assert shows(shown, done.stdout), account
    expected = EXIT_CODES.get(re.match(r"\w*", shown)[0], int(bool(re.search(r"\d failed", shown))))
    assert done.returncode == expected, f"{account}\nIt exited with {done.returncode}."
    return done.stdout


def _run_python(language, folder, blocks, text, variables):
    """A script stands alone. A page's sessions at the prompt are one, which runs where the last stands."""
    if language == "python":
        (folder / "example_.txt").write_text(text)
        done = shell("python example_.txt", folder, **variables)
    elif text == blocks[-1]:
        assert all(map(doctest.DocTestParser().get_examples, blocks))
        (folder / "example_.txt").write_text("\n".join(blocks))
        done = shell("python -m doctest -o ELLIPSIS example_.txt", folder, **variables)
    else:
        return
    assert done.returncode == 0, f"{text}\n{done.stdout}"
