"""Compare an aggregate that has just been saved with what its stored events rebuild."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn

from eventsourcing.application import Application

from lzreplay.encoding import Encoder
from lzreplay.errors import ReplayProofError, ReplayUsageError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.fingerprint.labels import LabelRules
from lzreplay.loading import raised_at
from lzreplay.text import describe_exception
from lzreplay_adapters.aggregates.codec import event_name
from lzreplay_adapters.aggregates.projectors import Projector, Projectors, mutate
from lzreplay_adapters.aggregates.state import cells_of, differences

# The library stamps these in the zone of TZINFO_TOPIC, and stores only the offset.
_TIMESTAMPS = ("_created_on", "_modified_on")


def live_differences(
    app: Application[Any], live: Any, projectors: Sequence[Projector], rules: LabelRules
) -> list[ReplayDivergence]:
    """`expected` is the live value, and `actual` the rebuilt one."""
    place = ReplayDivergence(stream=str(live.id), seq=live.version, kind="live")
    stored_events = app.recorder.select_events(live.id, lte=live.version)
    if not stored_events:
        return [replace(place, detail="none of its events were saved")]
    project: Projector | None = None
    for stored in stored_events:
        name = event_name(stored.topic)
        try:
            event = app.mapper.to_domain_event(stored)
            if project is None:
                project, rebuilt = Projectors(app, projectors).start(event) or _refuse(live, name)
            else:
                rebuilt = project(rebuilt, [event])
        except ReplayProofError:
            raise
        except Exception as error:
            place = replace(place, seq=stored.originator_version, event=name, kind="raised")
            return [replace(place, actual=describe_exception(error), location=raised_at(error))]
    if rebuilt is None:
        # An event whose `mutate` discards the aggregate leaves the caller's object behind.
        return [] if project is mutate else [replace(place, event=name, detail="its events rebuild nothing")]
    return _compare(live, rebuilt, rules, replace(place, event=name))


def _refuse(live: object, first_event: str) -> NoReturn:
    raise ReplayUsageError(
        f"nothing rebuilds a {type(live).__name__} from {first_event}. Give its projector function as "
        "check_saves(app, projector=...), or with --lzreplay-projector."
    )


def _compare(
    live: object, rebuilt: object, rules: LabelRules, place: ReplayDivergence
) -> list[ReplayDivergence]:
    place = replace(place, detail="expected is live, and actual is rebuilt")
    expected, actual = (
        {label: value for label, value in cells_of(side, type(live)).items() if not rules.ignores(label)}
        for side in (live, rebuilt)
    )
    for label in _TIMESTAMPS:
        if label in expected and label in actual and _is_same_instant(expected[label], actual[label]):
            del expected[label], actual[label]
    return list(differences(expected, actual, Encoder(), place))


def _is_same_instant(one: object, other: object) -> bool:
    # Across zones, == is false throughout the hour that a clock change repeats.
    return isinstance(one, datetime) and isinstance(other, datetime) and one.isoformat() == other.isoformat()
