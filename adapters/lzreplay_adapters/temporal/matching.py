"""Pair a replay's commands with the history's. What is left over has appeared or vanished."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import zip_longest

from lzreplay_adapters.temporal.commands import Command, recorded_commands, still_open
from lzreplay_adapters.temporal.history import History


@dataclass
class Matching:
    """Each list is in the order in which its commands were given."""

    recorded: list[Command]
    pairs: list[tuple[Command, Command]] = field(default_factory=list)
    missing: list[Command] = field(default_factory=list)
    unexpected: list[Command] = field(default_factory=list)


def match(history: History, issued: list[Command], *, idle: bool) -> Matching:
    """`idle` says that the run is open and has no task due, so no local activity is under way."""
    matching = Matching(list(recorded_commands(history)))
    partners = _partners(matching.recorded, issued)
    left_over = [command for command in issued if id(command) not in partners and not command.optional]
    if left_over:
        open_ids = {command.event_id for command in still_open(history, matching.recorded)}
        for command in left_over:
            if command.cancels:
                # The core sends no cancellation for what has closed, or was never sent.
                started = partners.get(id(command.cancels))
                required = started is not None and started.event_id in open_ids
            else:
                required = command.kind != "local_activity" or idle
            if required:
                matching.unexpected.append(command)
    matching.pairs = [(partners[id(command)], command) for command in issued if id(command) in partners]
    matching.pairs.sort(key=lambda pair: pair[0].event_id)
    paired = {recorded.event_id for recorded, _ in matching.pairs}
    matching.missing = [command for command in matching.recorded if command.event_id not in paired]
    return matching


def _partners(recorded: list[Command], issued: list[Command]) -> dict[int, Command]:
    """The recorded command for each issued one that has one, by the latter's `id`."""
    groups: dict[tuple[str, str], tuple[list[Command], list[Command]]] = defaultdict(lambda: ([], []))
    for side, commands in enumerate((recorded, issued)):
        for command in commands:
            groups[command.kind, command.key][side].append(command)
    partners = {}
    for stored, given in groups.values():
        spare, position = len(given) - len(stored), 0
        for command in given:
            if position == len(stored):
                break
            if (
                spare > 0
                and (command.optional or command.cancels)
                and not _same_moment(stored[position], command)
            ):
                spare -= 1
            else:
                partners[id(command)] = stored[position]
                position += 1
    return partners


def _same_moment(recorded: Command, issued: Command) -> bool:
    same_target = recorded.fields.get("workflow_id") == issued.fields.get("workflow_id")
    return recorded.task <= issued.task and recorded.name == issued.name and same_target


def first_mismatch(matching: Matching, issued: list[Command]) -> tuple[Command | None, Command | None]:
    """The first place at which the two sides, read in order, hold different commands."""
    sent = {id(command) for command in (*matching.unexpected, *(given for _, given in matching.pairs))}
    # Local activities and updates are recorded when they end, and so out of order.
    unordered = ("local_activity", "update")
    sides = zip_longest(
        (command for command in matching.recorded if command.kind not in unordered),
        (command for command in issued if id(command) in sent and command.kind not in unordered),
    )
    return next(((a, b) for a, b in sides if not a or not b or _identity(a) != _identity(b)), (None, None))


def _identity(command: Command) -> tuple[object, ...]:
    return command.label, command.key, command.fields.get("outcome"), command.fields.get("workflow_id")
