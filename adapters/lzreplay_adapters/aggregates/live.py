"""Compare an aggregate that has just been saved with what its stored events rebuild."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from eventsourcing.application import Application

from lzreplay.encoding import Encoder
from lzreplay.errors import ReplayProofError, ReplayUsageError
from lzreplay.fingerprint.divergence import ReplayDivergence
from lzreplay.fingerprint.labels import LabelRules
from lzreplay.loading import raised_at
from lzreplay.text import describe_exception
from lzreplay_adapters.aggregates.codec import event_name
from lzreplay_adapters.aggregates.projectors import Projector, Projectors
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
    started: tuple[Projector, Any] | None = None
    for stored in stored_events:
        try:
            event = app.mapper.to_domain_event(stored)
            if started:
                started = started[0], started[0](started[1], [event])
            elif not (started := Projectors(app, projectors).start(event)):
                raise ReplayUsageError(
                    f"nothing rebuilds a {type(live).__name__} from {event_name(stored.topic)}. Give its "
                    "projector function as check_saves(app, projector=...), or with --lzreplay-projector."
                )
        except ReplayProofError:
            raise
        except Exception as error:
            place = replace(place, seq=stored.originator_version, event=event_name(stored.topic))
            return [
                replace(place, kind="raised", actual=describe_exception(error), location=raised_at(error))
            ]
    assert started
    place = replace(place, event=event_name(stored.topic), detail="expected is live, and actual is rebuilt")
    expected, actual = (
        {label: value for label, value in cells_of(side, type(live)).items() if not rules.ignores(label)}
        for side in (live, started[1])
    )
    for label in _TIMESTAMPS:
        if label in expected and label in actual and _is_same_instant(expected[label], actual[label]):
            del expected[label], actual[label]
    return list(differences(expected, actual, Encoder(), place))


def _is_same_instant(one: object, other: object) -> bool:
    # Across zones, == is false throughout the hour that a clock change repeats.
    return isinstance(one, datetime) and isinstance(other, datetime) and one.isoformat() == other.isoformat()
