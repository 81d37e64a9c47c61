"""Dates, times and zones. One zone has one encoding, whichever library supplied it."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import Any

from lzreplay._encoding.wire.terms import Change, Form, Refusal, Rule

UTC_KEYS = {prefix + key for prefix in ("", "Etc/") for key in ("UTC", "UCT", "Universal", "Zulu")}
MICROSECOND = timedelta(microseconds=1)


def _fixed(zone: Any, name: str | None = None) -> Form:
    offset = zone.utcoffset(None)
    usual = timezone(offset).tzname(None)
    return Form(("offset", offset // MICROSECOND, None if name == usual else name))


def _named_fixed(zone: Any) -> Form:
    return _fixed(zone, zone.tzname(None))


def _keyed(zone: object, key: str | None) -> Form:
    if key is None:
        raise Refusal(zone, "this zone was read from a file and has no key", "Use ZoneInfo(key).")
    return _fixed(UTC) if key in UTC_KEYS else Form(("zone", key))


def _dateutil_file(zone: Any) -> Form:
    # The folder that holds the zone files differs from machine to machine.
    return _keyed(zone, zone._filename.replace("\\", "/").rpartition("zoneinfo/")[2])


def _clock(kind: str, isoformat: Callable[[Any], str]) -> Rule:
    def describe(value: Any) -> Form:
        return Form((kind, isoformat(value), value.tzinfo, value.fold))

    return Rule(describe, Change.PARTS)


def _zone(describe: Callable[[Any], Form]) -> Rule:
    return Rule(describe, Change.NEVER, whole=True)


DATETIME = _clock("datetime", datetime.isoformat)
DATE = Rule(lambda value: Form(("date", date.isoformat(value))), Change.NEVER)

RULES = {
    "datetime.datetime": DATETIME,
    "datetime.date": DATE,
    "datetime.time": _clock("time", time.isoformat),
    "datetime.timedelta": Rule(
        lambda value: Form(("timedelta", timedelta.__floordiv__(value, MICROSECOND))), Change.NEVER
    ),
    "datetime.timezone": _zone(_named_fixed),
    "zoneinfo.ZoneInfo": _zone(lambda zone: _keyed(zone, zone.key)),
    "dateutil.tzutc": _zone(_fixed),
    "dateutil.tzoffset": _zone(_named_fixed),
    "dateutil.tzfile": _zone(_dateutil_file),
    "dateutil.tzlocal": _zone(lambda zone: _keyed(zone, "localtime")),
    "freezegun.FakeDatetime": DATETIME,
    "freezegun.FakeDate": DATE,
    "pendulum.FixedTimezone": _zone(_fixed),
    "pydantic_core.TzInfo": _zone(_fixed),
    "pytz.BaseTzInfo": _zone(lambda zone: _keyed(zone, zone.zone)),
    "pytz._FixedOffset": _zone(_fixed),
}
