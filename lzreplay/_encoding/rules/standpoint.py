"""What an encoding takes from the subject whose cells it writes."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from lzreplay._encoding.rules.handles import A_DATABASE, HANDLE, IS_HANDLE
from lzreplay._encoding.rules.sentinels import sentinel_name
from lzreplay._encoding.wire.terms import UNOBSERVED, Form, Name, Refusal, class_name

THE_SUBJECT = Form(("constant", "<the subject>"))


class View(NamedTuple):
    """Whose cells are being written, and whether they are its attributes or what it chose to show."""

    subject: object = None
    by_attributes: bool = False


class Standpoint:
    """`home` is the class or function from which sentinels are named. `left_out` lists the machinery."""

    follows_references = True

    def __init__(self) -> None:
        self.view = View()
        self.home: object = None
        self.left_out: set[str] = set()
        # Told of each connection, engine or session in a cell. Outside a replay they are refused.
        self.hear_of: Callable[[object], None] | None = None

    def describe(self, value: object, label: str | None) -> object:
        """What stands for a sentinel, a database or machinery inside the cell with this label."""
        if type(value) is object:
            if name := sentinel_name(value, self.home):
                return Form(("sentinel", Name(name)))
            reason = "no global or class attribute holds it, so only its address tells it from another"
            raise Refusal(value, reason, "Define it at the top of a module, or use None or an Enum member.")
        if IS_HANDLE[type(value)]:
            if not self.hear_of:
                return HANDLE.describe(value)
            if label is not None:
                self.hear_of(value)
            return A_DATABASE
        if not self.view.by_attributes:
            reason = "it is a resource of the running process, and not state"
            raise Refusal(value, reason, "Return the state around it from observe(), without it.")
        if label is not None:
            self.leave_out(value, label, whole=False)
        return UNOBSERVED

    def leave_out(self, value: object, label: str, *, whole: bool) -> None:
        what = class_name(type(value)).lstrip("_")
        self.left_out.add(f"{label} ({what})" if whole else f"each {what} in {label}")


class NoStandpoint(Standpoint):
    """Refuses what does not stand by itself. A cached property that holds such a thing is never state."""

    follows_references = False

    def describe(self, value: object, label: str | None) -> NoReturn:
        raise Refusal(value, "it has no encoding by itself")
