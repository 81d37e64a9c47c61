"""The topics under which a report lists what a check left out, or noticed on the way."""

from typing import Self

UNSHOWN = "unshown: "


class Topic(str):
    """A key of a report's `notes`, with the `heading` that people read.

    A note that `weakens_pass` says that part of the check was left out, so a pass points to it.
    """

    heading: str
    weakens_pass: bool

    def __new__(cls, name: str, heading: str | None = None, *, weakens_pass: bool = True) -> Self:
        topic = super().__new__(cls, name)
        topic.heading = heading or name[:1].upper() + name[1:].replace("_", " ")
        topic.weakens_pass = weakens_pass
        return topic

    @property
    def needs(self) -> str:
        """A topic that is never shown, for what another check would have to do to make this note needless."""
        return f"{UNSHOWN}needs {self}"

    @property
    def done(self) -> str:
        """A topic that is never shown, for those of other checks' `needs` that this check meets."""
        return f"{UNSHOWN}done {self}"


_OURS = [
    Topic("unobserved", "Not observed"),
    Topic("version_1_lacks", "Until `record --extend` upgrades it, this version 1 fingerprint lacks"),
    Topic("between_checkpoints", "A difference that comes and goes between checkpoints is not seen"),
    Topic("only_streams", "Only these streams", weakens_pass=False),
    Topic("matched_nothing", weakens_pass=False),
    Topic("observed", "Also observed", weakens_pass=False),
    Topic("options_not_repeated", "Recorded with options that were not given again"),
]


def as_topic(name: str) -> Topic:
    """The topic of this name: one of the engine's, or else a new one that weakens a pass."""
    return name if isinstance(name, Topic) else next((one for one in _OURS if one == name), Topic(name))
