"""Fill in `${NAME}` in the config, and keep its value out of what is printed."""

import os
import re

from lzreplay.errors import ReplayUsageError

# `$${` stands for a plain `${`.
_REFERENCE = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)\}|\$\{")


def variables_in(text: str) -> list[str]:
    return [name for name in _REFERENCE.findall(text) if name]


def expand(text: str) -> str:
    def value_of(reference: re.Match[str]) -> str:
        if reference[0] == "$${":
            return "${"
        if not reference[1]:
            raise ReplayUsageError("a variable is written ${NAME}, and a plain ${ is written $${")
        # CI gives an empty value for a secret that it does not have.
        if not (value := os.environ.get(reference[1])):
            state = "not set" if value is None else "empty"
            raise ReplayUsageError(f"the variable {reference[1]} is {state}")
        return value

    return _REFERENCE.sub(value_of, text)
