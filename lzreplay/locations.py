"""What a source's path or URL names."""

import os
from urllib.parse import quote, unquote

from lzreplay.errors import ReplayUsageError


def database_kind(source: str) -> str | None:
    """A URL's scheme less its driver, as in `postgresql` for `postgres+asyncpg://`. None for a path."""
    scheme, is_url, _ = source.partition("://")
    kind = scheme.partition("+")[0].lower()
    return ("postgresql" if kind == "postgres" else kind) if is_url else None


def sqlite_path(source: str) -> str | None:
    """The file that a path or a `sqlite://` URL names. None for any other URL."""
    if (kind := database_kind(source)) != "sqlite":
        return None if kind else source
    if path := unquote(source.partition("://")[2].removeprefix("/").partition("?")[0]):
        return path
    raise ReplayUsageError("the URL names no file. Write sqlite:///relative.db or sqlite:////absolute.db")


def as_seen_from(folder: str, source: str) -> str:
    """A source that names a file in `folder`, made absolute. Any other is left as it is."""
    if not (path := sqlite_path(source)) or not os.path.exists(absolute := os.path.join(folder, path)):
        return source
    return absolute if path == source else f"sqlite:///{quote(absolute)}"
