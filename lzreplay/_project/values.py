"""Read the value of one key of the config, and fill in its variables."""

from typing import Any

from lzreplay._base.locations import one_source
from lzreplay._base.options import Option, Typed
from lzreplay._project.kinds import SETTINGS_BY_NAME
from lzreplay._project.variables import expand, variables_in
from lzreplay.errors import ReplayUsageError


def read_value(option: Option, value: Any) -> Any:
    """The value of one key, with its variables filled in."""
    if option.name == "rename" and isinstance(value, dict):
        value = [f"{old}={new}" for old, new in value.items()]
    if option.name == "source" and isinstance(value, list) and value:
        return one_source([read_value(option, one) for one in value])
    each = value if isinstance(value, list) and option.shape == "many" else [value]
    is_text = option.shape != "flag" and option.type is str
    if is_text and not all(isinstance(one, str) and one for one in each):
        raise ReplayUsageError("this takes " + ("a list of texts" if option.shape == "many" else "a text"))
    if not takes_variable(value):
        return _converted(option, expanded(value))
    setting = SETTINGS_BY_NAME.get(option.name)
    if setting and option.shape == "many" and "record" in setting.commands:
        raise ReplayUsageError("this is kept in fingerprints and shown in reports, so it takes no variable")
    typed = Typed(map(expanded, each))
    try:
        return option.convert(typed)
    except ReplayUsageError:
        # The usual message would show the value.
        raise ReplayUsageError(f"the value of {value} is not one that this takes") from None


def _converted(option: Option, value: Any) -> Any:
    try:
        return option.convert(value)
    except ReplayUsageError as error:
        raise ReplayUsageError(str(error).replace(option.flag, "this", 1)) from None


def expanded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(expanded, value))
    return expand(value) if isinstance(value, str) else value


def takes_variable(value: object) -> bool:
    if isinstance(value, list):
        return any(map(takes_variable, value))
    return isinstance(value, str) and bool(variables_in(value))
