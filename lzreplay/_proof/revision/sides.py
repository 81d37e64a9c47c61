"""Make the check that each side of a comparison runs.

A config names code, so it changes with the code. The revision runs what its own config names. Both sides
observe what either config asks for, so dropping a name from the config hides no change.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lzreplay._base.notes import Topic
from lzreplay._base.options import Option
from lzreplay._check.check import Check
from lzreplay._check.session import Session
from lzreplay._proof.revision.old_code import OldCode

_ITS_OWN = Topic("named_otherwise_in_the_revision", "The revision ran with", weakens_pass=False)


def checks_of_both_sides(session: Session, old_code: OldCode) -> tuple[Check, Check, dict[str, set[str]]]:
    """The revision's check, the working tree's, and notes on how they differ. A flag holds for both."""
    check, options = session.check, session.choice.options
    configured = check.configured or Check()
    theirs = check.in_revision(old_code.in_copy) if check.in_revision else None
    code = ["subject", "setup", *(name for name, option in options.items() if option.kind == "code")]
    named = {name: _value(check, name, options) for name in code}
    old = dict(named)
    if theirs:
        unflagged = [name for name in code if named[name] == _value(configured, name, options)]
        old |= {name: _value(theirs, name, options) for name in unflagged}
        # A package that holds the revision's subject has that, and may have more to compare.
        if f"{theirs.subject}.".replace(":", ".").startswith(f"{check.subject}."):
            old["subject"] = check.subject
    if check.old_subject and (not theirs or check.old_subject != configured.old_subject):
        moved = {name: _moved(old[name], check) for name in code if not theirs}
        old |= {**moved, "subject": check.old_subject}

    observed: dict[str, tuple[str, ...]] = {}
    asked = set[str]()
    for name in ["observe", *(name for name, option in options.items() if option.observes)]:
        ours = _value(check, name, options) or ()
        asked.update(ours)
        observed[name] = tuple(dict.fromkeys([*ours, *(_value(theirs or check, name, options) or ())]))
    every = frozenset().union(*observed.values())
    notes = {f"{name} = {_shown(old[name])}" for name in code if old[name] != named[name]}
    return _with(check, old | observed, every), _with(check, observed, every - asked), {_ITS_OWN: notes}


def _value(check: Check, name: str, options: Mapping[str, Option]) -> Any:
    if name not in options:
        return getattr(check, name)
    return options[name].convert(check.options[name]) if name in check.options else None


def _with(check: Check, values: Mapping[str, Any], may_lack: frozenset[str]) -> Check:
    own = {name: values[name] for name in ("subject", "setup", "observe") if name in values}
    options = {name: one for name, one in check.options.items() if name not in values}
    options |= {name: one for name, one in values.items() if name not in own and one}
    return replace(check, **own, options=options, may_lack=may_lack)


def _moved(code: Any, check: Check) -> Any:
    """What stands beside a subject that has moved was in its old module."""
    if isinstance(code, tuple):
        return tuple(_moved(one, check) for one in code)
    now, before = (f"{str(one).partition(':')[0]}:" for one in (check.subject, check.old_subject))
    return before + code.removeprefix(now) if isinstance(code, str) and code.startswith(now) else code


def _shown(code: Any) -> str:
    return (" and ".join(map(str, code)) if isinstance(code, tuple) else code) or "nothing"
