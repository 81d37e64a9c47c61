"""Make users' text safe to show."""

import re

_URL_PASSWORD = re.compile(r"(://[^/\s:]*:)\S*(@)")
# In a URL's query, or in a libpq connection string.
_PASSWORD_SETTING = re.compile(
    r"(?i)([?&;][\w-]*(?:password|pwd|secret|token|api[_-]?key)=|\bpassword ?= ?)(?:'[^']*'|[^&\s]+)"
)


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
    return redact(f"{type(error).__name__}: {message}" if message else type(error).__name__)
