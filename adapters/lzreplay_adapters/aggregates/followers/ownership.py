"""Whose store each part of a system's source is."""

from __future__ import annotations

import os
import re
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from eventsourcing.application import Application
from eventsourcing.system import System

from lzreplay import ReplaySourceError, ReplayUsageError
from lzreplay.adapter import files_of, sqlite_path
from lzreplay_adapters.aggregates.library import settings_of
from lzreplay_adapters.aggregates.opening import CONFIGURED, STORE_SUFFIXES
from lzreplay_adapters.sqlite import connect_read_only

_Apps = Mapping[str, Any]


def reached_from(system: System, leaders: Iterable[str]) -> list[str]:
    """The applications that their events come to, however indirectly."""
    reached = list(dict.fromkeys(name for one in leaders for name in system.leads.get(one, ())))
    for leader in reached:
        reached += [name for name in system.leads.get(leader, ()) if name not in reached]
    return reached


def origins(system: System) -> list[str]:
    """The leaders whose events no replay could make: those that follow nothing, and those in a circle."""
    return [one for one in system.leaders if one in (*system.leaders_only, *reached_from(system, [one]))]


def stores_of(system: System, apps: _Apps, source: Any) -> tuple[dict[str, Any], list[str]]:
    """The source of each leader that has one, and the stores in a folder that are no leader's."""
    first, path = origins(system), sqlite_path(source) if isinstance(source, str) else None
    if path is None or source == CONFIGURED:
        return dict.fromkeys(first, source), []
    if os.path.isdir(path) and (name := _sole_owner(system, apps, path)):
        return {name: source}, []
    found: dict[str, Any] = {}
    strays = []
    for place in _places(path):
        if (name := _owner(place, apps)) in found:
            raise ReplayUsageError(f"{found[name]} and {place} are both stores of {name}. Give one of them.")
        if name in apps:
            found[name] = place
        else:
            strays.append(place)
    if os.path.isdir(path):
        if found:
            return found, strays
        if (name := _owner(path, apps)) in apps:
            return {name: source}, []
    elif not strays:
        return found, []
    elif found or strays[1:]:
        raise ReplayUsageError(
            f"{strays[0]} is named after none of the system's leaders, which are {', '.join(apps)}. "
            "Rename it or leave it out."
        )
    if len(first) != 1 or not all(_may_be_of(first[0], system, one) for one in strays):
        raise ReplayUsageError(
            f"say whose store this is with --application. The system's leaders are {', '.join(apps)}. "
            "For several at once, give env: or a folder with a store named after each."
        )
    return {first[0]: source}, []


def _sole_owner(system: System, apps: _Apps, folder: str) -> str | None:
    """The leader whose stores fill a folder. An export that joins them does not displace the others."""
    places = _places(folder)
    named = [name for name in apps if is_named_after(folder, name)]
    owners = {_owner(place, apps) for place in places} - {""}
    if len(owners) != 1 or (name := owners.pop()) not in apps or named not in ([], [name]):
        return None
    if any(is_named_after(place, name) or _is_configured(place, apps[name]) for place in places):
        return None
    others = (place for place in places if not _owner(place, apps))
    if named or (origins(system) == [name] and all(_may_be_of(name, system, one) for one in others)):
        return name
    return None


def is_named_after(place: str | Path, name: str) -> bool:
    return _letters(Path(place).stem) == _letters(name)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _owner(place: str, apps: _Apps) -> str:
    """The leader that an export records, or whose setting names the file, or that it is named after."""
    owners = [_first_value(place, "SELECT name FROM lzreplay_leader")]
    owners += [name for name, app in apps.items() if _is_configured(place, app)]
    owners += [name for name in apps if is_named_after(place, name)]
    return next(filter(None, owners), "")


def _is_configured(place: str, app: Application[Any]) -> bool:
    own = dict(settings_of(app)).get(f"{app.name.upper()}_SQLITE_DBNAME")
    setting = own or type(app).env.get("SQLITE_DBNAME")
    return bool(setting and os.path.realpath(sqlite_path(setting) or setting) == os.path.realpath(place))


def _may_be_of(leader: str, system: System, place: str) -> bool:
    """A store that tracks a leader is a follower's."""
    if _first_value(place, "SELECT name FROM lzreplay_leader"):
        return False
    return len(system.leaders) == 1 or not _first_value(place, "SELECT 1 FROM tracking")


def _first_value(place: str, query: str) -> Any:
    if os.path.isfile(place):
        with closing(connect_read_only(place)) as database, suppress(sqlite3.OperationalError):
            return next(database.execute(query), [None])[0]
    return None


def _places(path: str) -> list[str]:
    """The stores and folders in a folder, or else the files that the path names."""
    if os.path.isdir(path):
        within = sorted(Path(path).iterdir())
        return [str(one) for one in within if one.is_dir() or one.suffix in STORE_SUFFIXES]
    try:
        return [file for file in files_of(path) if not file.endswith(("-wal", "-shm"))]
    except OSError as error:
        raise ReplaySourceError(f"cannot read {error.filename}: {error.strerror}") from None
