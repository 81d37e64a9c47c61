"""The files that `accept` writes, and which of them a comparison honours.

A file counts until the base revision has it. Until then, its *seals* bind it to the values that were
reviewed. A seal is a digest of some logs, with a digest of what they put in the accepted places. It says
nothing of other places or other logs, so a rebase or a source that grows leaves it whole.
"""

import base64
import json
import re
import secrets
import textwrap
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Annotated, Self

import msgspec
from blake3 import blake3

from lzreplay._base.atomic import atomic_write
from lzreplay._base.text import printable
from lzreplay._encoding import canonical_bytes
from lzreplay._fingerprint.leeway import Accepted, StreamChanges
from lzreplay._fingerprint.summary import MARK_BYTES, marked_count
from lzreplay._proof.revision.old_code import OldCode
from lzreplay.errors import ReplayFormatError, ReplayUsageError

FOLDER = Path(".lzreplay", "accepted")
# One seal covers the whole source. These many streams have their own too, for when that has changed.
_STREAMS_SEALED = 32
_LOGS_CHARACTERS, _VALUES_CHARACTERS = 8, 4
_HEAD = "# Written by `lzreplay accept`. It expires when the base revision has it, and can then be deleted.\n"


@dataclass(frozen=True)
class Acceptance:
    check: str
    selectors: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    why: str
    summary: tuple[str, ...]
    # It tells a file that was renamed from a new one.
    id: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{12}$")]
    seals: Annotated[str, msgspec.Meta(pattern=r"^\s*([\w-]{12}(\s+|$))+$")]

    @classmethod
    def of(
        cls,
        check: str,
        selectors: Sequence[str],
        why: str,
        summary: Sequence[str],
        streams: Sequence[StreamChanges],
        stride: int,
    ) -> Self:
        """`streams` are those of a comparison with the revision, if there was one."""
        changed = {one.stream for one in streams if any(_picked(one, selectors))}
        kinds = ([one for one in streams if (one.stream in changed) is kind] for kind in (True, False))
        sample = islice((one for pair in zip_longest(*kinds) for one in pair if one), _STREAMS_SEALED)
        seals = [_of_source(streams, selectors, stride)]
        for stream in sample:
            # Its whole log, and the longest start of it that can be told once it has grown.
            seals += islice(_of_stream(stream, selectors, stride), 2)
        text = " ".join(seal.logs + seal.values() for seal in seals)
        return cls(check, tuple(selectors), why, tuple(summary), secrets.token_hex(6), text)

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
        lines = [f"check = {_quoted(self.check)}", f"why = {_quoted(self.why)}"]
        for name, items in [("selectors", self.selectors), ("summary", self.summary)]:
            lines += [f"{name} = [", *(f"    {_quoted(item)}," for item in items), "]"]
        seals = textwrap.wrap(self.seals, 104, break_on_hyphens=False)
        lines += ["", f'id = "{self.id}"', 'seals = """', *seals, '"""']
        return _HEAD + "\n".join(lines) + "\n"

    def holds(self, streams: Sequence[StreamChanges], stride: int) -> bool | None:
        """Whether the accepted places hold what was reviewed, or None if no reviewed log is left to tell."""
        sealed = {seal[:_LOGS_CHARACTERS]: seal[_LOGS_CHARACTERS:] for seal in self.seals.split()}
        seals = (seal for stream in streams for seal in _of_stream(stream, self.selectors, stride))
        known = [
            seal for seal in (_of_source(streams, self.selectors, stride), *seals) if seal.logs in sealed
        ]
        return all(seal.values() == sealed[seal.logs] for seal in known) if known else None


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
    new = {file: _read(file) for file in files if not (base / file).exists()}
    own = {file: acceptance for file, acceptance in new.items() if acceptance.check == check}
    # The file may have been renamed, or the project moved.
    for merged in Path(old_code.root).glob(f"**/{FOLDER}/*") if own else ():
        content = merged.read_bytes() if merged.is_file() else b""
        own = {file: one for file, one in own.items() if one.id.encode() not in content}
    return own


def _read(file: Path) -> Acceptance:
    try:
        return msgspec.convert(tomllib.loads(file.read_text("utf-8-sig")), Acceptance)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise ReplayFormatError(
            f"{file} is damaged: {error}. Restore it, or delete it and run `lzreplay accept` again."
        ) from error


def _quoted(text: str) -> str:
    return json.dumps(printable(text), ensure_ascii=False)


@dataclass(frozen=True)
class _Seal:
    """`values` is called only for the few seals that are kept or known."""

    logs: str
    values: "partial[str]"


def _seal(logs: object, accepted: Iterable[tuple[str, Accepted]]) -> _Seal:
    return _Seal(_digest(logs, _LOGS_CHARACTERS), partial(_values_digest, logs, accepted))


def _values_digest(logs: object, accepted: Iterable[tuple[str, Accepted]]) -> str:
    """With the logs' own digest in it, so that a value cannot be guessed without them."""
    values = sorted((stream, one.seq, one.label, one.steps, one.digest or b"") for stream, one in accepted)
    return _digest([logs, values], _VALUES_CHARACTERS)


def _digest(value: object, characters: int) -> str:
    return base64.urlsafe_b64encode(blake3(canonical_bytes(value)).digest()).decode()[:characters]


def _picked(stream: StreamChanges, selectors: Sequence[str]) -> Iterator[tuple[str, Accepted]]:
    return ((stream.stream, one) for one in stream.accepted if not one.selectors.isdisjoint(selectors))


def _of_source(streams: Sequence[StreamChanges], selectors: Sequence[str], stride: int) -> _Seal:
    logs = {stream.stream: stream.log and stream.log.digest for stream in streams}
    return _seal([stride, logs], (one for stream in streams for one in _picked(stream, selectors)))


def _of_stream(stream: StreamChanges, selectors: Sequence[str], stride: int) -> Iterator[_Seal]:
    """A seal for the whole log, and then one for each of its starts that has a mark, from the longest."""
    if not (log := stream.log):
        return
    yield _seal([stride, stream.stream, log.digest], _picked(stream, selectors))
    seqs = list(log.seqs())
    for index in reversed(range(len(log.marks) // MARK_BYTES)):
        mark = log.marks[index * MARK_BYTES : (index + 1) * MARK_BYTES]
        # Under a stride, an event may have had a checkpoint only because it was the last.
        last = seqs[marked_count(index) - 1] - (stride > 1)
        yield _seal([stride, stream.stream, index, mark], _through(last, stream, selectors))


def _through(seq: int, stream: StreamChanges, selectors: Sequence[str]) -> Iterator[tuple[str, Accepted]]:
    for name, one in _picked(stream, selectors):
        if one.seq <= seq and one.label not in stream.final_labels:
            yield name, one
