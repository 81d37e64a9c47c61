"""Who follows whom, for `init` and for saying how to run a policy that a check left out."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from eventsourcing.application import Application
from eventsourcing.system import System

from lzreplay.adapter import Request, Topic, database_kind, is_user_file, redact, sqlite_path
from lzreplay_adapters.aggregates.followers.ownership import is_named_after, origins, reached_from
from lzreplay_adapters.aggregates.kinds import class_of, has_policy, is_librarys

POLICY_NOT_RUN = Topic("policy_not_run", "Only its aggregates were checked, and its policy was not run")


def named_in(modules: Iterable[ModuleType], base: type) -> Iterator[tuple[str, Any]]:
    """The `module:name` of each instance of `base` in these modules, with the instance."""
    for module in modules:
        # `isinstance` would evaluate a lazy object, such as Django's settings.
        found = ((name, one) for name, one in list(vars(module).items()) if issubclass(type(one), base))
        yield from ((f"{module.__name__}:{name}", one) for name, one in found)


def reference(code: Any) -> str:
    return f"{code.__module__}:{code.__qualname__}"


def policy_commands(request: Request, purpose: str) -> list[str]:
    """The command that runs the subject's policy, in each system that it is known to be in."""
    cls = class_of(request.subject)
    if not has_policy(cls):
        return []
    modules = [one for one in list(sys.modules.values()) if _is_users(one)]
    command, *flags = {
        "compare": ["compare", "--against", request.against or "HEAD"],
        "prove": ["prove"],
    }.get(purpose, ["record", "-o", f"{cls.name.lower()}-policy.lzfp"])
    flags += [
        word for one in request.options.get("projector", ()) for word in ("--projector", reference(one))
    ]
    named = {system: name for name, system in named_in(modules, System) if cls.name in system.followers}
    if arguments := [_within(system, name, cls, request) for system, name in named.items()]:
        return [shlex.join(["lzreplay", command, *one, *flags]) for one in arguments]
    others = {one for _, one in named_in(modules, type) if is_plain_leader(one)}
    words = _alone(cls, others.pop() if len(others) == 1 else None, request)
    return [shlex.join(["lzreplay", command, *words, *flags])]


def _alone(cls: type, leader: type | None, request: Request) -> list[str]:
    subject = reference(request.subject if hasattr(request.subject, "__qualname__") else cls)
    if not leader:
        return [subject, "LEADERS_STORE", "--application", "MODULE:LEADER"]
    return [subject, _likely_store(leader, request.source), "--application", reference(leader)]


def _within(system: System, subject: str, cls: Any, request: Request) -> list[str]:
    """A follower that has several leaders, or is in a circle, is run by its system."""
    leaders = list(system.follows[cls.name])
    if cls.name in reached_from(system, [cls.name]):
        leaders = [one for one in origins(system) if cls.name in reached_from(system, [one])]
    elif len(leaders) == 1:
        return _alone(cls, system.get_app_cls(leaders[0]), request)
    stores = {name: _likely_store(system.get_app_cls(name), request.source) for name in leaders}
    return [subject, *dict.fromkeys(stores.values())]


def is_plain_leader(cls: type) -> bool:
    return issubclass(cls, Application) and not has_policy(cls) and not is_librarys(cls)


def _is_users(module: object) -> bool:
    file = type(module) is ModuleType and vars(module).get("__file__")
    return isinstance(file, str) and is_user_file(file)


def _likely_store(leader: Any, source: object) -> str:
    setting = f"{leader.name.upper()}_SQLITE_DBNAME"
    if file := os.environ.get(setting) or leader.env.get(setting) or leader.env.get("SQLITE_DBNAME"):
        return str(file)
    if isinstance(source, str) and (source == "env:" or database_kind(source) == "postgresql"):
        return redact(source)
    if isinstance(source, str) and (path := sqlite_path(source)):
        for near in sorted(Path(path).parent.glob("*")):
            if near.suffix == Path(path).suffix and is_named_after(near, leader.name):
                return str(near)
    return f"{leader.name.upper()}_STORE"
