"""The three kinds of check that a config can name, and the keys that each takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lzreplay._base.options import Option
from lzreplay._check.check import SETTINGS
from lzreplay._check.registry import options_by_adapter

SETTINGS_BY_NAME = {setting.option.name: setting for setting in SETTINGS}
_OF_EVERY_KIND = ("setup", "redact")
RUN = Option(
    "run",
    "What `check` runs: verify, compare or prove. Default: each that has what it needs.",
    shape="many",
)
# The flags of `corpus run` and `sim run` say what these mean.
_CORPUS_OPTIONS = (Option("corpus_from", ""), Option("timeout", "", type=float))
_SIM_OPTIONS = (
    Option("seeds", "", type=int, least=1),
    Option("seed", "", type=int, least=0),
    Option("jobs", "", type=int, least=1),
    Option("fail_fast", "", shape="flag"),
    Option("time_limit", "", type=float),
    Option("timeout", "", type=float),
    Option("output", ""),
    Option("build", ""),
    Option("sut", ""),
)


@dataclass(frozen=True)
class Kind:
    """A kind of check. `arguments` maps the keys that say what is checked to the fields of `Check`."""

    noun: str
    command: str
    arguments: Mapping[str, str]
    needs: tuple[str, ...]

    def options(self) -> dict[str, Option]:
        """Its other keys, each of which may also have a default for every check."""
        if self is REPLAY:
            of_adapters = [option for own in options_by_adapter().values() for option in own]
            options = [RUN, *(setting.option for setting in SETTINGS), *of_adapters]
        else:
            options = [
                *(SETTINGS_BY_NAME[key].option for key in _OF_EVERY_KIND),
                *(_CORPUS_OPTIONS if self is CORPUS else _SIM_OPTIONS),
            ]
        return {option.name: option for option in options}


REPLAY = Kind(
    "a replay", "check", {key: key for key in ("subject", "source", "fingerprint")}, ("subject", "source")
)
CORPUS = Kind("a corpus", "corpus run", {"engine": "subject", "corpus": "source"}, ("engine", "corpus"))
SIMULATION = Kind("a simulation", "sim run", {"scenario": "subject"}, ("scenario",))
KINDS = (REPLAY, CORPUS, SIMULATION)


def is_used(key: str, command: str | None) -> bool:
    """Whether the command has a use for this key. With None, whether any command may."""
    if command == "show":
        return key in ("fingerprint", "redact")
    if key == "fingerprint":
        return command in (None, "record", "verify", "accept")
    if key not in SETTINGS_BY_NAME or not any(command in setting.commands for setting in SETTINGS):
        return key != "run"
    return command in SETTINGS_BY_NAME[key].commands


def as_options(keywords: Mapping[str, Any], options: Mapping[str, Option]) -> dict[str, Any]:
    """Move the keys that only a corpus or a simulation has under `options`."""
    own = {key: value for key, value in keywords.items() if key in options and key not in _OF_EVERY_KIND}
    converted = {key: options[key].convert(value) for key, value in own.items()}
    return {**{key: value for key, value in keywords.items() if key not in own}, "options": converted}
