"""What a source's path, glob or URL names."""

import errno
import glob
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from lzreplay.errors import ReplayUsageError

# In `{a,b}`, a comma that is part of a name is spelt as the glob `[,]`.
_BETWEEN_MEMBERS = re.compile(r"(?<!\[),|,(?!\])")


def database_kind(source: str) -> str | None:
    """A URL's scheme less its driver, as in `postgresql` for `postgres+asyncpg://`. None for a path."""
    if not (url := re.match(r"([a-zA-Z][\w.-]*)(?:\+[\w+.-]*)?://", source)):
        return None
    return "postgresql" if (kind := url[1].lower()) == "postgres" else kind


def sqlite_path(source: str) -> str | None:
    """The file that a path, a `file:` URL or a `sqlite://` URL names. None for any other URL."""
    if (kind := database_kind(source)) != "sqlite":
        return _local_path(source) if kind in (None, "file") else None
    path = source.partition("://")[2].removeprefix("/").partition("?")[0]
    if not path:
        raise ReplayUsageError("the URL names no file. Write sqlite:///relative.db or sqlite:////absolute.db")
    return _local_path(path) if path.startswith("file:") else unquote(path)


def one_source(paths: Iterable[str | os.PathLike[str]]) -> str:
    """One text that names several files, folders or globs, as a shell would: `{a.jsonl,b.jsonl}`."""
    names = [os.fspath(path) for path in paths]
    if len(names) == 1:
        return names[0]
    patterns = (glob.escape(name) if os.path.lexists(name) else name for name in names)
    return "{" + ",".join(pattern.replace(",", "[,]") for pattern in patterns) + "}"


def files_of(source: str) -> list[str]:
    """Each file that a source names, once. Raises `OSError` where a part of it names none.

    A folder stands for all the files below it, but for fingerprints and names that start with a dot.
    """
    source = _local_path(source)
    files: dict[str, str] = {}
    for pattern in [glob.escape(source)] if os.path.lexists(source) else _members(source):
        if not (paths := _matches(pattern)):
            cause = os.strerror(errno.ENOENT) if pattern == glob.escape(pattern) else "no file matches it"
            raise FileNotFoundError(errno.ENOENT, cause, pattern)
        if not (found := [file for path in paths for file in _files_below(path)]):
            raise FileNotFoundError(errno.ENOENT, "the folder holds no files", paths[0])
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def would_name(source: str, path: Path, *, is_folder: bool) -> bool:
    """Whether the source would name a file that is written at `path`, or in it if it `is_folder`."""
    real = Path(os.path.realpath(path))
    patterns = [glob.escape(source)] if os.path.lexists(source) else _members(source)
    patterns += [os.path.dirname(one) or os.curdir for one in patterns if is_folder]
    for number, pattern in enumerate(patterns):
        folder, name = os.path.split(pattern.rstrip(os.sep))
        matches = set(map(os.path.realpath, glob.glob(pattern, recursive=True)))
        folders = set(map(os.path.realpath, glob.glob(folder or os.curdir, recursive=True)))
        # What a pattern matches stands for all below it. The folder that holds its matches does not.
        holds_matches = is_folder and 2 * number >= len(patterns)
        for one in [real] if holds_matches else [real, *real.parents]:
            if str(one) in matches:
                return True
            if one.name[:1] != "." and str(one.parent) in folders and fnmatchcase(one.name, name):
                return True
            if not _counts_in_a_folder(one.name):
                break
    return False


def as_seen_from(folder: str, source: str) -> str:
    """A source that names files in `folder`, made absolute. Any other is left as it is."""
    if not (path := sqlite_path(source)):
        return source
    if os.path.exists(absolute := os.path.join(folder, path)):
        return f"sqlite:///{quote(absolute)}" if database_kind(source) == "sqlite" else absolute
    patterns = [os.path.join(glob.escape(folder).replace(",", "[,]"), one) for one in _members(path)]
    if not any(glob.glob(pattern, recursive=True) for pattern in patterns):
        return source
    return patterns[0] if len(patterns) == 1 else "{" + ",".join(patterns) + "}"


def _local_path(source: str) -> str:
    if not source.lower().startswith("file:") or os.path.lexists(source):
        return source
    url = urlsplit(source)
    return unquote(url.path) if url.netloc.lower() in ("", "localhost") else source


def _members(source: str) -> list[str]:
    return _BETWEEN_MEMBERS.split(source[1:-1]) if source[:1] + source[-1:] == "{}" else [source]


def _matches(pattern: str) -> list[str]:
    # `glob` passes over a folder that it cannot list, so each is listed here first.
    parent = pattern
    while re.search(r"[*?]", parent):
        parent = os.path.dirname(parent)
        for folder in filter(os.path.isdir, glob.glob(parent, recursive=True)):
            os.listdir(folder)
    return sorted(glob.glob(pattern, recursive=True))


def _counts_in_a_folder(name: str) -> bool:
    return not name.startswith(".") and not name.endswith(".lzfp")


def _files_below(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    for name in sorted(os.listdir(path)):
        if _counts_in_a_folder(name):
            yield from _files_below(os.path.join(path, name))
