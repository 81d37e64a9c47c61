"""Read a PostgreSQL URL without ever showing its password."""

import re
from typing import Any

from lzreplay.errors import ReplayUsageError
from lzreplay.loading import import_extra


def url_settings(url: str) -> dict[str, Any]:
    """libpq quotes what it cannot parse, which may be the password, so its complaints are not passed on."""
    psycopg = import_extra("psycopg", "postgres")
    rest = url.partition("://")[2]
    try:
        if not re.search("[@/]", rest.rpartition("@")[0]):
            return dict(psycopg.conninfo.conninfo_to_dict(f"postgresql://{rest}"))
    except psycopg.Error:
        pass
    raise ReplayUsageError(
        "the source is not a valid PostgreSQL URL. Check its parameters, and in a password or "
        "parameter write @ as %40, / as %2F and % as %25."
    )
