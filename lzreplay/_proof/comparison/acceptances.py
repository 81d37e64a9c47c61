"""The files that `accept` writes, and which of them a comparison honours.

A file counts until the base revision has it. Until then, it is honoured only for what was reviewed: the same
values from the same logs or, where the logs are others, the same code.
"""

import json
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec
from blake3 import blake3

from lzreplay._base.atomic import atomic_write
from lzreplay._base.imports import imported_closure
from lzreplay._base.text import printable
from lzreplay._check.report import Report
from lzreplay._check.session import Session
from lzreplay._encoding import canonical_bytes
from lzreplay._proof.revision.old_code import OldCode
from lzreplay._proof.running.trial import TrialResult
from lzreplay.errors import ReplayFormatError, ReplayUsageError

FOLDER = Path(".lzreplay", "accepted")
VERSION = 1
# The selector that accepts the faults in replaced logs. A value that differs there needs its own selector.
OLD_LOGS = "__old_logs__"
_HEAD = "# Written by `lzreplay accept`. It expires when the base revision has it, and can then be deleted.\n"
_Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{24}$")]


@dataclass(frozen=True)
class Seal:
    """Digests of the code that replayed, of its logs, and of what it put in the accepted places."""

    code: _Digest
    logs: _Digest
    values: _Digest

    def covers(self, now: "Seal") -> bool:
        return self.values == now.values if self.logs == now.logs else self.code == now.code


def seal_of(session: Session, compared: Report, selectors: Collection[str]) -> Seal:
    check = session.check
    named = {name: check.options[name] for name in session.code_options & check.options.keys()}
    code = [repr(check.subject), repr(check.setup), repr(sorted(named.items())), sorted(compared.code_files)]
    # These settings decide at which events and places a value is seen.
    seen = [check.stride or 1, sorted(set(check.observe)), sorted(set(check.ignore))]
    logs = [
        seen,
        {one.stream: one.log and one.log.digest for one in compared.changes if one.stream != OLD_LOGS},
    ]
    values = sorted(
        (changes.stream, one.seq, one.label, one.steps, one.digest or b"")
        for changes in compared.changes
        for one in changes.accepted
        if not one.selectors.isdisjoint(selectors)
    )
    # The logs are in the last digest too, so that a value cannot be guessed without them.
    return Seal(_digest(code), _digest(logs), _digest([logs, values]))


def code_files(outcome: TrialResult) -> set[str]:
    """A digest of each of the user's modules that a trial loaded, and of each file that they read."""
    modules: set[Path] = set()
    for file in (Path(one).resolve() for one in outcome.files):
        # What a workflow's sandbox imports by itself is not among the loaded modules.
        if file not in modules:
            modules |= imported_closure(file)
    read = {Path(one.name) for one in outcome.all_reads() if one.cause == "filesystem" and one.name}
    return set(_file_digests(modules | read))


def _file_digests(files: Iterable[Path]) -> Iterator[str]:
    """A digest of each file, which depends neither on the clone's folder nor on line endings."""
    for file in filter(Path.is_file, files):
        with suppress(OSError), file.open("rb") as lines:
            digest = blake3(bytes(Path(file.name)))
            for line in lines:
                digest.update(line.replace(b"\r\n", b"\n"))
            yield digest.hexdigest()


@dataclass(frozen=True)
class Acceptance:
    check: str
    selectors: tuple[str, ...]
    why: str
    summary: tuple[str, ...]
    seal: Seal
    # It tells a file that was renamed from a new one.
    id: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{12}$")]
    # It needs no seal, since what is renamed is still compared.
    rename: dict[str, str] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        words = "-".join(re.findall(r"[a-z0-9]+", self.why.lower())[:5])[:40]
        return FOLDER / f"{'-'.join(filter(None, [self.check, words, self.id]))}.toml"

    @contextmanager
    def drafted(self) -> Iterator[None]:
        """Write the file, which appears only if the block ends well."""
        try:
            FOLDER.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ReplayUsageError(f"cannot make {FOLDER}: {error.strerror}") from error
        with atomic_write(self.path, overwrite=False) as file:
            file.write(self._text().encode())
            yield

    def _text(self) -> str:
        lines = [f"version = {VERSION}", f"check = {_quoted(self.check)}", f"why = {_quoted(self.why)}"]
        for name, items in [("selectors", self.selectors), ("summary", self.summary)]:
            lines += [f"{name} = [", *(f"    {_quoted(item)}," for item in items), "]"]
        if pairs := [f"{_quoted(old)} = {_quoted(new)}" for old, new in self.rename.items()]:
            lines.append(f"rename = {{ {', '.join(pairs)} }}")
        lines += [f'id = "{self.id}"', "", "[seal]"]
        lines += [f'{name} = "{digest}"' for name, digest in vars(self.seal).items()]
        return _HEAD + "\n".join(lines) + "\n"


def pending_acceptances(check: str, old_code: OldCode) -> dict[Path, Acceptance]:
    """Those of this check that the revision lacks. The working folder is the project's root."""
    if not (files := sorted(FOLDER.glob("*.toml"))):
        return {}
    if not Path.cwd().resolve().is_relative_to(old_code.checkout):
        raise ReplayUsageError(
            f"{FOLDER} is outside {old_code.checkout}, the repository that is compared, so what is accepted "
            "there would never expire. Keep the configuration in that repository."
        )
    base = Path(old_code.root, Path.cwd().resolve().relative_to(old_code.checkout))
    new = {file: read_acceptance(file) for file in files if not (base / file).exists()}
    own = {file: acceptance for file, acceptance in new.items() if acceptance.check == check}
    # The file may have been renamed, or the project moved.
    for merged in Path(old_code.root).glob(f"**/{FOLDER}/*") if own else ():
        content = merged.read_bytes() if merged.is_file() else b""
        own = {file: one for file, one in own.items() if one.id.encode() not in content}
    return own


def read_acceptance(file: Path) -> Acceptance:
    try:
        content = tomllib.loads(file.read_text("utf-8-sig"))
        if isinstance(version := content.get("version"), int) and version > VERSION:
            raise ReplayFormatError(f"{file} is of version {version}. Upgrade lzreplay to read it.")
        if version != VERSION:
            raise ValueError(f"it lacks `version = {VERSION}`")
        acceptance = msgspec.convert(content, Acceptance)
        if not acceptance.selectors and not acceptance.rename:
            raise ValueError("it has no selectors")
        return acceptance
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise ReplayFormatError(
            f"{file} is damaged: {error}. Restore it, or delete it and run `lzreplay accept` again."
        ) from error


def _quoted(text: str) -> str:
    return json.dumps(printable(text), ensure_ascii=False)


def _digest(value: object) -> str:
    return blake3(canonical_bytes(value)).hexdigest(12)
