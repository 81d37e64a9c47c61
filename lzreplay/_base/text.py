"""Make users' text safe to show."""

import re
from typing import Self

_URL_PASSWORD = re.compile(r"(://[^/\s:]*:)\S*(@)")
# In a URL's query, or in a libpq connection string.
_PASSWORD_SETTING = re.compile(
    r"(?i)([?&;][\w-]*(?:password|pwd|secret|token|api[_-]?key)=|\bpassword ?= ?)(?:'[^']*'|[^&\s]+)"
)


class Shown(str):
    """A value as text. `type_name` is what a report may say of it when the value is private."""

    type_name: str

    def __new__(cls, text: str, type_name: str = "value") -> Self:
        shown = super().__new__(cls, text)
        shown.type_name = type_name
        return shown


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def redact(text: str) -> str:
    """Hide the passwords of any URLs in `text`."""
    return _PASSWORD_SETTING.sub(r"\1***", _URL_PASSWORD.sub(r"\1***\2", text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe_exception(error: BaseException) -> str:
    import traceback

    # Unlike str(error), this survives a __str__ that raises.
    message = str(traceback.TracebackException(type(error), error, None, compact=True))
    name = type(error).__name__
    return Shown(redact(f"{name}: {message}" if message else name), name)
